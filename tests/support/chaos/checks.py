"""Holds what gpulane said against what the tests did. Each check yields the promises that were broken."""

import contextlib
import json
import xml.etree.ElementTree as ET
from collections import Counter
from dataclasses import dataclass, field

EXIT_CODES = {"passed": 0, "test": 1, "infra": 3, "unknown": 4, "cancelled": 4}
# The other fates pass. "fails in order" is a failure only in the process that ran the file's first test.
OUTCOMES = {"fails": "failed", "fails in order": "failed", "crashes": "failed", "skips": "skipped"}


@dataclass
class Case:
    test: str
    outcome: str  # "passed", "skipped", "failed" or "not-run"
    tries: int = 1


@dataclass
class Said:
    """What one command printed and wrote. None for what it did not."""

    code: int
    printed: dict | None
    written: dict | None
    cases: list[Case] | None


@dataclass
class Truth:
    tests: list[str]  # those that the command answers for
    fates: dict[str, str]
    journal: list[dict]
    stored: list[dict]  # the results that can be read in the folders
    finished: list[dict] = field(default_factory=list)  # journal entries that the command must have heard of
    kills: int = 0

    def did(self, test, event):
        return sum((entry["test"], entry["event"]) == (test, event) for entry in self.journal)

    @property
    def crashing_files(self):
        files = {test.partition("::")[0] for test in self.tests}
        return {file for file in files if self.fates.get(file) == "crashes at exit"}

    @property
    def sure_failures(self):
        return {test for test in self.tests if OUTCOMES.get(self.fates[test]) == "failed"}


def stored_results(folder, pattern="attempts/*"):
    """Read here, without gpulane's help. A file that has lost its first line belongs to no job."""
    results = []
    for path in folder.glob(pattern):
        records = [_parse(line) for line in path.read_bytes().split(b"\n")]
        if records[0].get("record") == "manifest":
            results += [record for record in records if record.get("record") == "result"]
    return results


def unfinished_files(folder):
    """The files that a resumed run may start again: a piece never ended, or a failure awaits its verdict."""
    attempts = [list(map(_parse, path.read_bytes().split(b"\n"))) for path in folder.glob("attempts/*")]
    records = [record for attempt in attempts for record in attempt]
    begun, ended = (
        {(record["file"], record["piece"]) for record in records if record.get("record") == kind}
        for kind in ("collection", "piece-end")
    )
    undecided = {test.partition("::")[0] for attempt in attempts for test in _undecided(attempt)}
    return {file for file, _ in begun - ended} | undecided


def _undecided(records):
    """The failed tests that have neither failed by themselves again, nor passed in a whole replay."""
    replays = {record["process"] for record in records if record.get("record") == "replay-end"}
    tests = set()
    for result in (record for record in records if record.get("record") == "result"):
        is_confirmed = result.get("repeat") and _is_fated(result)
        if is_confirmed or (result["outcome"] == "passed" and result.get("process") in replays):
            tests.discard(result["test"])
        elif "failure" in result:
            tests.add(result["test"])
    return tests


def _is_fated(result):
    return result.get("failure", {}).get("type") in ("AssertionError", "SIGABRT")


def _parse(line):
    with contextlib.suppress(ValueError):
        return json.loads(line.decode())
    return {}


def read_said(code, stdout, out):
    if not stdout.endswith("}\n"):  # it was killed, or it refused
        return Said(code, None, None, None)
    report, junit = out / "report.json", out / "junit.xml"
    cases = [_case(case) for case in ET.parse(junit).iter("testcase")] if junit.exists() else None
    return Said(code, json.loads(stdout), json.loads(report.read_text()) if report.exists() else None, cases)


def _case(element):
    name, file = element.get("name"), element.get("group")
    tags = Counter(child.tag for child in element)
    if any(child.get("type", "").startswith("not-run") for child in element):
        outcome = "not-run"
    else:
        outcome = "failed" if tags["failure"] or tags["error"] else "skipped" if tags["skipped"] else "passed"
    tries = 1 + sum(count for tag, count in tags.items() if tag.startswith(("flaky", "rerun")))
    return Case(file if file == f"{name}.py" else f"{file}::{name}", outcome, tries)


def finished_in(entries):
    """The outcomes of tests whose process went on to something else, and so had reported them."""
    last = {entry["process"]: entry for entry in entries}
    outcomes = (entry for entry in entries if entry["event"] in ("passed", "failed", "skipped"))
    return [entry for entry in outcomes if entry is not last[entry["process"]]]


def check_report(said, truth):
    if said.printed is None:
        if said.code == 0:
            yield "falsely green: exit code 0 with no report"
        return
    yield from _check_agreement(said)
    yield from _check_green(said, truth)
    yield from _check_blame(said, truth)
    if said.cases is not None:
        yield from _check_cases(said.cases, truth)


def _check_agreement(said):
    verdict = said.printed["verdict"]
    if said.code not in (EXIT_CODES[verdict], 128 + 15, -15):
        yield f"reports disagree: exit code {said.code} for {verdict}"
    if said.written not in (None, said.printed):
        yield f"reports disagree: printed {verdict}, and wrote another ({said.written['verdict']})"
    if said.cases is not None and len(said.cases) != sum(said.printed["counts"].values()):
        yield "reports disagree: the counts are not junit.xml's"


def _check_green(said, truth):
    green_junit = said.cases is not None and all(case.outcome in ("passed", "skipped") for case in said.cases)
    if said.printed["verdict"] != "passed" and not green_junit:
        return
    listed = {case.test for case in said.cases or ()}
    for test in truth.tests:
        if test not in listed or not (truth.did(test, "passed") or truth.did(test, "skipped")):
            yield f"falsely green: {short(test)} did not pass"
        elif test in truth.sure_failures:
            yield f"falsely green: {short(test)} passed only without the tests before it"
    for file in truth.crashing_files:
        yield f"falsely green: {file} crashes at exit"


def _check_blame(said, truth):
    heard = {entry["test"] for entry in truth.finished if entry["event"] == "failed"}
    heard |= {result["test"] for result in truth.stored if _is_fated(result)}
    infra = {test for f in said.printed["findings"] if f["verdict"] == "infra" for test in f["tests"]}
    for test in heard & truth.sure_failures:
        if said.printed["verdict"] != "test" or test in infra:
            yield f"real failure excused: {short(test)} failed, and the verdict is {said.printed['verdict']}"


def _check_cases(cases, truth):
    for test, count in Counter(case.test for case in cases).items():
        if count > 1:
            yield f"counted twice: {short(test)}"
    with_result = {case.test: case for case in cases if case.outcome != "not-run"}
    for test in {result["test"] for result in (*truth.stored, *truth.finished)}.intersection(truth.tests):
        if test not in with_result:
            yield f"result lost: {short(test)}"
    for test in with_result.keys() & truth.tests:
        case = with_result[test]
        if case.outcome != "failed" and not truth.did(test, case.outcome):
            yield f"falsely green: {short(test)} never {case.outcome}"
        if case.tries > truth.did(test, "begin") + truth.kills:  # a kill may come before the journal's entry
            yield f"counted twice: {short(test)} has {case.tries} tries"


def check_no_repeats(before, entries):
    """`before`: the results of finished parts that a resumed run found. `entries`: what tests then did."""
    failed = {result["test"] for result in before if "failure" in result}
    for test in {result["test"] for result in before} - failed:
        began = any((entry["test"], entry["event"]) == (test, "begin") for entry in entries)
        if began and test.partition("::")[0] not in failed:
            yield f"result lost: {short(test)} was run again"


def check_complete(said, truth):
    """As if nothing had happened."""
    expected = {test: OUTCOMES.get(truth.fates[test], "passed") for test in truth.tests}
    expected |= dict.fromkeys(truth.crashing_files, "failed")
    outcomes = {case.test: case.outcome for case in said.cases or ()}
    for test in sorted(expected.keys() | outcomes.keys()):
        if outcomes.get(test) != expected.get(test):
            yield f"not completed: {short(test)} is {outcomes.get(test)}, not {expected.get(test)}"
    findings = said.printed["findings"] if said.printed else ()
    for finding in findings:
        if finding["blocking"] and (finding["verdict"] != "test" or "failed" not in expected.values()):
            yield f"not completed: {finding['verdict']}: {finding['summary']}"


def short(test):
    return test.replace("long", "")
