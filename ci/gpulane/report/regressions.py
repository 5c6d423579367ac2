"""Finds tests that pass, but have more graph breaks or recompiles than they had somewhere else."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpulane.measures.compile_changes import Increase, increase_finding, increases, place
from gpulane.model.findings import Evidence, Finding
from gpulane.model.project import Target
from gpulane.model.report import Case
from gpulane.report.builder import JobResults

VARIANT = "variant"


def compile_findings(old: Case, new: Case, than: str) -> Iterator[Finding]:
    """Compares how a test compiled in two passes. A failed or skipped test may have stopped short."""
    if old.compiles is not None and new.compiles is not None and old.outcome == new.outcome == "passed":
        yield from findings_of(increases(old.compiles, new.compiles), new, than)


def findings_of(found: Iterable[Increase], case: Case, than: str) -> Iterator[Finding]:
    for increase in found:
        event = increase.event
        evidence = [Evidence(event.file, event.line, event.code)] if event.code else []
        evidence.append(Evidence(case.target, 0, f"worse than {than}, at {place(event)}"))
        finding = increase_finding(increase, evidence, than)
        yield replace(finding, tests=(case.id,), jobs=(case.job,))


def compare_variants(job_results: Sequence[JobResults], targets: Mapping[str, Target]) -> None:
    """Compares each variant of a target with the first that ran the suite."""
    first: dict[tuple[str, str], str] = {}
    reference: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    for results in job_results:  # in the plan's order, which is the config's
        target = targets.get(results.job.target)
        if not (results.suite.graph_breaks and target and target.variant_of):
            continue
        group = (target.variant_of, results.suite.name)
        if first.setdefault(group, target.name) == target.name:
            reference[group].update((case.id, case) for case in results.cases)
            continue
        for case in results.cases:
            if old := reference[group].get(case.id):
                found = compile_findings(old, case, f"on {old.target}")
                results.findings += [replace(finding, labels=(VARIANT,)) for finding in found]
