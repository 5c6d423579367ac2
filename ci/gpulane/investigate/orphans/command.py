"""`gpulane orphans`: test files that no suite runs, and tests that every target skipped."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.project import load_project
from gpulane.investigate.answers import Investigation, make_answer
from gpulane.model.config import Project
from gpulane.model.findings import Finding
from gpulane.model.phrases import listing, plural
from gpulane.model.report import Case
from gpulane.model.root_causes import make_finding
from gpulane.plan.orphans.files import FileInventory, take_inventory
from gpulane.plan.orphans.shell_words import module_names
from gpulane.report.builder import JobResults
from gpulane.report.job_results import read_results
from gpulane.util.patterns import matching

_ACTION = "CI owner: add it to a suite, delete it, or list it in `ignore_orphans`."


def find_orphans(results: Sequence[Path], config: Path | None) -> Investigation:
    project, root = load_project(config)
    inventory = take_inventory(project, root)
    orphans = {
        file: f"suite {suite} excludes it" if suite else "no suite has it"
        for file, suite in inventory.orphans.items()
    }
    skipped: dict[str, str] = {}
    notes = []
    if results:
        read = read_results(results, project.rules)
        seen = _files_seen(read.cases, inventory)
        missing = _not_reported(project, read.job_results)
        shown = _fully_shown(read.job_results, missing, inventory, seen)
        orphans |= dict.fromkeys(_only_in(shown, read.job_results, inventory), "it yielded no test")
        orphans = {file: orphans[file] for file in sorted(orphans) if file not in seen}
        skipped = _always_skipped(read.cases, project)
        if missing and read.job_results:
            where = [f"{suite} on {target}" for target, suite in missing]
            notes.append(f"The results lack {listing(where, 6)}, where skipped tests may run.")
    elif orphans and inventory.opaque:
        notes.append(
            f"The command of suite {', '.join(inventory.opaque)} may run some; name its results to see."
        )
    notes.append(f"{len(orphans):,} of {plural(len(inventory.files), 'test file')} never run.")
    findings = [*(_orphan(file, why) for file, why in orphans.items()), *map(_skip, skipped.items())]
    return make_answer(findings, notes, files=list(orphans), skipped=list(skipped))


def _files_seen(cases: Sequence[Case], inventory: FileInventory) -> set[str]:
    """Finds the files that have results. JUnit may name only a module; one that fits two shows neither."""
    by_module = defaultdict(list)
    for file in inventory.files:
        for name in module_names(file):
            by_module[name].append(file)
    seen = {case.test.partition("::")[0] for case in cases if case.classname is None}
    for name in {case.file.removesuffix(".py").replace("/", ".") or case.classname or "" for case in cases}:
        while name and name not in by_module:
            name = name.rpartition(".")[0]
        files = by_module.get(name, [])
        seen.update(file for file in files if len(files) == 1 or module_names(file)[0] == name)
    return seen


def _not_reported(project: Project, job_results: Sequence[JobResults]) -> list[tuple[str, str]]:
    pairs = [
        (target, suite.name)
        for suite in project.suites.values()
        for target in suite.targets or project.targets
    ]
    reported = {(a.job.target, a.job.suite) for a in job_results}
    reported -= {(a.job.target, a.job.suite) for a in job_results if a.not_run}
    return [pair for pair in pairs if pair not in reported]


def _fully_shown(
    job_results: Sequence[JobResults],
    missing: list[tuple[str, str]],
    inventory: FileInventory,
    seen: set[str],
) -> set[str]:
    """Finds the suites whose results name every file that they ran."""
    doubtful = {suite for _, suite in missing}
    for results in job_results:
        suite = results.suite
        if suite.traits.lists_tests:
            continue
        names_files = suite.junit and not seen.isdisjoint(inventory.held.get(suite.name, ()))
        if not names_files or any(case.failed for case in results.cases):  # it may have stopped early
            doubtful.add(suite.name)
    return {results.job.suite for results in job_results} - doubtful


def _only_in(suites: set[str], job_results: Sequence[JobResults], inventory: FileInventory) -> set[str]:
    """Finds files that only these suites hold: `collect_ignore` or `-m` may not empty a file in others."""
    own = [results for results in job_results if results.job.suite in suites]
    files = {item.file for results in own for item in results.job.items}
    files.update(*(inventory.held.get(results.job.suite, ()) for results in own if results.suite.command))
    elsewhere = (held for suite, held in inventory.held.items() if suite not in suites)
    return files.difference(*elsewhere) & inventory.files


def _always_skipped(cases: Sequence[Case], project: Project) -> dict[str, str]:
    """Maps tests that never ran to a reason. An expected failure is reported as skipped, but it runs."""
    ran = {
        case.id
        for case in cases
        if case.outcome != "skipped" or (case.reason.startswith("xfail") and "[NOTRUN]" not in case.reason)
    }
    ran |= {test.partition("::")[0] for test in ran}  # a module that one target skips whole
    skipped = {case.id: case.reason for case in cases if case.id not in ran}
    ignored = matching(project.ignore_orphans, {test.partition("::")[0] for test in skipped})
    return {test: skipped[test] for test in sorted(skipped) if test.partition("::")[0] not in ignored}


def _orphan(file: str, why: str) -> Finding:
    summary = f"{file} never runs: {why}"
    finding = make_finding("test", "regression", summary, action=_ACTION, key=f"orphan {file}")
    return replace(finding, tests=(file,), labels=("orphan",))


def _skip(entry: tuple[str, str]) -> Finding:
    test, reason = entry
    summary = f"Skipped on every target: {reason or 'no reason given'}"
    action = "CI owner: add a target on which it can run, or delete it."
    finding = make_finding("test", "regression", summary, action=action)
    return replace(finding, tests=(test,), labels=("always-skipped",), blocking=False)
