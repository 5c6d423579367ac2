"""Fails a job that could not give its tests as many GPUs as their marker asks for."""

from msgspec.structs import replace

from gpulane.model.findings import Evidence
from gpulane.model.phrases import plural
from gpulane.model.root_causes import make_finding
from gpulane.model.skips import gpus_marked
from gpulane.report.builder import ReportBuilder, ReportHook


class MarkedTests(ReportHook):
    def begin(self, builder: ReportBuilder) -> None:
        for results in builder.job_results:
            skipped = (case for case in results.cases if case.outcome == "skipped")
            waiting = {case.test: count for case in skipped if (count := gpus_marked(case.reason))}
            # A job that was cut short has its own finding, and a rerun of it gets to these tests.
            if not waiting or any(finding.blocking for finding in results.findings):
                continue
            most, job = max(waiting.values()), results.job
            finding = make_finding(
                "unknown",
                None,
                f"Tests that are marked for up to {plural(most, 'GPU')} did not run on {job.target}, "
                "where the job cannot have that many",
                evidence=[Evidence("", 0, f"{test} needs {count}") for test, count in waiting.items()],
                action=f"Raise the target's `gpus`, or give suite {job.suite} a `runner` that has {most}. "
                "Or leave these tests out, with `-m` or `--deselect` in `args`.",
                key=f"too few GPUs for {job.suite} on {job.target}",
            )
            results.findings.append(replace(finding, tests=tuple(waiting)))
