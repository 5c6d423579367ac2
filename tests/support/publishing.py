"""Reports to publish, and the environments that CI engines publish them in."""

import json

from msgspec.structs import replace

from gpulane.model.findings import Evidence, overall_verdict, ranked
from gpulane.model.report import Counts, JobSummary, Report
from gpulane.model.root_causes import make_finding
from gpulane.publish.command import PublishRequest, publish_report
from gpulane.report.formats.document import render_json

OLD, HEAD, NEWER = "a1" * 20, "b2" * 20, "c3" * 20


def finding(kind="test/assertion", summary="AssertionError: 1 != 2", lines=(), source="job.log", **fields):
    verdict, _, cause = kind.partition("/")
    evidence = [Evidence(source, 0, text) for text in (summary, *lines)]
    return replace(make_finding(verdict, cause or None, summary, evidence=evidence), **fields)


def network(*jobs):
    return finding("infra/network", "Connection reset by peer", jobs=jobs)


def summary(id, verdict="passed", passed=3, failed=0, attempts=1):
    """`id` is TARGET-SUITE, perhaps with more after it."""
    target, suite, *_ = id.split("-")
    fields = {"id": id, "target": target, "suite": suite, "shard": 1, "shards": 1, "seconds": 1.0}
    return JobSummary(**fields, verdict=verdict, counts=Counts(passed, failed), attempts=attempts)


def report(*findings, jobs=(), commit=HEAD, notes=()):
    return Report(
        verdict=overall_verdict(findings),
        findings=ranked(findings),
        notes=notes,
        counts=Counts(3),
        jobs=tuple(jobs),
        commit=commit,
    )


class Desk:
    """Publishes in this process, to the stand-in."""

    def __init__(self, hub, folder):
        self.hub, self.folder = hub, folder

    def save(self, content):
        """A report, the text of a file, or None for no file."""
        path = self.folder / "report.json"
        path.unlink(missing_ok=True)
        if content is not None:
            path.write_text(content if isinstance(content, str) else render_json(content), encoding="utf-8")

    def publish(self, content, env=None, **request):
        self.save(content)
        return publish_report(PublishRequest(folder=self.folder, **request), {**self.hub.env, **(env or {})})

    def by_hand(self, content, env=None, **request):
        return self.publish(content, env, **{"repo": "acme/ops", "pull": 7, **request})

    def after_run(self, run, content, env=None, **request):
        return self.publish(
            content, {**self.event("workflow_run", self.hub.event(run)), **(env or {})}, **request
        )

    def event(self, name, payload):
        path = self.folder / "event.json"
        path.write_text(json.dumps(payload))
        return {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(path), "GITHUB_REPOSITORY": "acme/ops"}

    @property
    def comment(self):
        (only,) = self.hub.comments
        return only["body"]
