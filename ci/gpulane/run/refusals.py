"""Stops a job at once when pytest or the worker says that no test can be run in this way."""

import re

from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.root_causes import make_finding
from gpulane.run.protocol import Ended

USAGE_ERROR = 4  # pytest's exit status; for a conftest that fails too, which is no mistake in the call
BAD_ARGUMENTS = re.compile(
    r"ERROR: (?:\S*usage: .*\n.*?: error: (?P<option>.*)|(?P<expression>Wrong expression passed to .*))"
)


def check_accepted(ended: Ended) -> None:
    evidence = (Evidence("worker", 0, line) for line in reversed(ended.output.splitlines()))
    if ended.pytest_status == USAGE_ERROR and (said := BAD_ARGUMENTS.search(ended.output)):
        summary = f"pytest refused its arguments: {said['option'] or said['expression']}"
        action = "Correct them (after `--`, in `args` or in `addopts`), or install the plugin that adds them."
        raise FindingError(misuse(summary, action, Evidence("pytest", 0, said[0].splitlines()[-1])))
    if ended.refusal and ended.remedy:
        raise FindingError(misuse(ended.refusal, ended.remedy, *evidence))
    if ended.refusal:
        action = (
            "Choose another interpreter with --python or the target's `python`, or install what it lacks."
        )
        raise FindingError(make_finding("unknown", None, ended.refusal, action=action, evidence=evidence))


def is_misuse(finding: Finding) -> bool:
    return finding.blocking and finding.fingerprint == misuse("", "").fingerprint


def misuse(summary: str, action: str, *evidence: Evidence) -> Finding:
    return make_finding("unknown", None, summary, action=action, evidence=evidence, key="pytest's arguments")
