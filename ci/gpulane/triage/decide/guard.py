"""The last check before anything is called infra. No root cause becomes a finding without it."""

from gpulane.triage.decide.adjustments import reclassified
from gpulane.triage.decide.facts import as_rule
from gpulane.triage.decide.simulated_faults import can_be_infra, is_in_library, is_mocked_refusal, names_fault
from gpulane.triage.formats.outline import FailedTest, Step
from gpulane.triage.matches import Match
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import says

# Programs talk to their own servers with these. Installers and container engines use others.
_ASYNC_CLIENT = r"/(?:httpx|httpcore|openai|aiohttp)/"


def guarded(match: Match, step: Step | None = None, test: FailedTest | None = None) -> Match:
    """The match itself, unless it is an outage that the code may have caused. `test` is the one it failed."""
    if not match.is_outage:
        return match
    objection = (
        _by_exception(match) or (test and _by_test(match, test)) or (step and _by_machine(match, step))
    )
    if not objection:
        return match
    return reclassified(match, as_rule(tagged("provoked")), f"the guard on infra, as {objection}")


def _by_exception(match: Match) -> str | None:
    if match.raised and not match.proof and not can_be_infra(match.raised, match.frame):
        return "no outage raises this"
    if (
        "no-peer" in match.rule.tags
        and match.role == "symptom"
        and match.frame
        and says(_ASYNC_CLIENT, match.frame.file)
    ):
        return "nothing shows that the server was remote"
    return None


def _by_test(match: Match, test: FailedTest) -> str | None:
    raised = match.raised
    if raised and match.cause == "credentials" and is_mocked_refusal(raised, match.frame, in_test=True):
        return "no server is named in the refusal"
    if test.summary and match.line is test.summary.line and match.line.body.startswith("java."):
        return "no stack tells it from a mock's"
    if "no-peer" in match.rule.tags and match.role == "symptom":
        return "nothing shows that the server was remote"
    if "Read-only file system" in match.line.body and match.frame and not is_in_library(match.frame):
        return "the project's own code chose where to write"
    if names_fault(test.name, match.cause):
        return "the test's name speaks of this fault"
    if match.cause == "gpu-unavailable" and test.amid_passes and not match.proof:
        return "tests like it passed before and after"
    return None


def _by_machine(match: Match, step: Step) -> str | None:
    if match.cause != "gpu-unavailable":
        return None
    if step.gpus_hidden and ("no-device" in match.rule.tags or says(r"no_?device", match.line.body)):
        return f"the job hid the GPUs itself, at line {step.gpus_hidden.number}"
    if step.mostly_passed and match.raised and not match.proof:
        return "next to all the other tests passed"
    if step.machine.gpu_less and not step.machine.has_gpu and match.raised:
        return f"line {step.machine.gpu_less.number} shows that the job is not meant to have a GPU"
    return None
