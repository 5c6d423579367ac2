"""Findings about tests that pass, but compile into more pieces than they did somewhere else."""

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
    """A test that failed or was skipped may have stopped short, so only two passes are compared."""
    if old.compiles is not None and new.compiles is not None and old.outcome == new.outcome == "passed":
        yield from findings_of(increases(old.compiles, new.compiles), new, than)


def findings_of(found: Iterable[Increase], case: Case, than: str) -> Iterator[Finding]:
    for increase in found:
        event = increase.event
        evidence = [Evidence(event.file, event.line, event.code)] if event.code else []
        evidence.append(Evidence(case.target, 0, f"worse than {than}, at {place(event)}"))
        finding = increase_finding(increase, evidence, than)
        yield replace(finding, tests=(case.id,), jobs=(case.job,))


def compare_variants(accounts: Sequence[JobResults], targets: Mapping[str, Target]) -> None:
    """Holds each variant of a target against the first that ran the suite."""
    first: dict[tuple[str, str], str] = {}
    reference: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    for account in accounts:  # in the plan's order, which is the config's
        target = targets.get(account.job.target)
        if not (account.suite.graph_breaks and target and target.variant_of):
            continue
        group = (target.variant_of, account.suite.name)
        if first.setdefault(group, target.name) == target.name:
            reference[group].update((case.id, case) for case in account.cases)
            continue
        for case in account.cases:
            if old := reference[group].get(case.id):
                found = compile_findings(old, case, f"on {old.target}")
                account.findings += [replace(finding, labels=(VARIANT,)) for finding in found]
