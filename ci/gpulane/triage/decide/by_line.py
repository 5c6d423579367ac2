"""The adjustments that go by a line and the text around it."""

import re

from gpulane.triage.decide.activity import latest_activity, running_command, runs_own_program
from gpulane.triage.decide.errands import hung_errand
from gpulane.triage.decide.facts import Classification, Facts, as_build, as_clue, as_rule
from gpulane.triage.decide.relations import NO_GPU_AT_ALL, STALLED_FILE_SERVER
from gpulane.triage.decide.simulated_faults import (
    is_mocked_refusal,
    is_provoked,
    is_simulated,
    raised_by_non_python_test,
)
from gpulane.triage.decide.wording import is_warning
from gpulane.triage.formats.buildkit import is_in_a_vertex
from gpulane.triage.formats.python import traceback_above
from gpulane.triage.matches import MACHINE_FAULTS, Match
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import contains, says

# Surefire repeats each test's error at the end, without the stack that tells whose doing it was.
_RECAP = re.compile(r"\w\.[\w$]+(?::\d+\S*)? » \w")
_IN_RAY = r"\bray::\w|ray\.exceptions\."
_KERNEL_LOG = r"NVRM: |amdgpu \w+:|kernel: |^\[ *\d+\.\d+\] "
_A_PASS = r"::\S+ PASSED|\[ +OK +\]|\.\.\. ok\b|\.\.+ +Passed"
_DOCS_COMMAND = r"^(?:make (?:-C \S+ )?(?:html|docs?)|sphinx-build|mkdocs)\b"
_NOTIFICATION = r"\bhooks\.|webhook\.office|/api/webhooks/|\b(?:slack|teams) (?:notif|alert|message)"
_LEFT_BEHIND = r"already exists|permission denied|dubious ownership|local changes|would be overwritten"
_HOOK_FAILED = b"custom container implementation failed"
_ENGINE_FRAME = (
    r"\sat (?:PluginClassLoader |hudson\.|jenkins\.|org\.jenkinsci\.|org\.csanchez\.|io\.fabric8\.)"
    r"|hudson\.slaves\."
)
_BUILD_FRAMES = (
    r'[/"]setup\.py", line|build_meta\.py"|_in_process\.py"|"<string>", line \d+, in get_'
    r"|/(?:sphinx|doc_builder|mkdocs|setuptools|_?distutils|conda_build|scikit_build_core|torchgen)/"
    r'|/(?:configure|build_wheels?|fetch_(?:sources|deps|dependencies))\.py", line'
)


def failed_assertion(match: Match, facts: Facts) -> Classification | None:
    asserted = match.raised and match.raised.is_assertion and match.is_generic
    return Classification(match.verdict, "assertion") if asserted else None


def compilers_own_check(match: Match, facts: Facts) -> Classification | None:
    """An assertion that Dynamo or Inductor wrapped is theirs, not the test's."""
    wrapped = match.raised and match.raised.wrapped and match.cause == "assertion" and not match.own
    return Classification(match.verdict, "exception") if wrapped else None


def raised_by_test(match: Match, facts: Facts) -> Classification | None:
    """The stack shows that a test or its mock made the outage up."""
    cursor, raised = facts.cursor, match.raised
    if not (cursor and match.is_outage) or (raised and match.cause == "gpu-hardware"):
        return None
    mocked = raised and match.cause == "credentials" and is_mocked_refusal(raised, match.frame, in_test=False)
    traced = raised and (match.frame or cursor.line.raised)
    if (
        mocked
        or (traced and is_provoked(traceback_above(cursor) + match.line.body.encode(), match.cause))
        or (not traced and raised_by_non_python_test(match.cause, cursor))
    ):
        return as_rule(tagged("provoked"), None if raised else "cause")
    return None


def hidden_by_ray(match: Match, facts: Facts) -> Classification | None:
    """Ray hides the GPUs from an actor that asked for none."""
    cursor = facts.cursor
    if not (cursor and match.is_outage and match.raised and "no-device" in match.rule.tags):
        return None
    around = cursor.text_before(1500) + cursor.text_after(500)
    return as_rule(tagged("provoked")) if contains(_IN_RAY, around) else None


def only_a_warning(match: Match, facts: Facts) -> Classification | None:
    if "waiting" in match.rule.tags:
        return Classification(match.verdict, match.cause, tentative=True)
    if match.own or (
        match.raised is None and not (is_warning(match.line) or _is_waved_through(match, facts))
    ):
        return None
    if match.raised:
        return as_clue(match) if match.line.warning else None
    fatal = (match.cause == "gpu-hardware" and match.role == "cause") or "fatal-warning" in match.rule.tags
    return None if fatal else Classification(match.verdict, match.cause, tentative=True)


def _is_waved_through(match: Match, facts: Facts) -> bool:
    below = (
        facts.cursor.after(2)
        if facts.cursor and match.is_outage and match.cause not in MACHINE_FAULTS
        else ()
    )
    return any(says(r"\b(?:proceeding|continuing|falling back)\b", line.body) for line in below)


def doubtful_outage(match: Match, facts: Facts) -> Classification | None:
    """Loose wording does not excuse a test run, nor does a fault that calls itself simulated."""
    if match.raised or not match.is_outage:
        return None
    if match.cause not in MACHINE_FAULTS and says(_NOTIFICATION, match.line.body):
        return as_clue(match)  # a job sends one after its work, however that went
    loose = match.during_tests and match.role == "symptom"
    return (
        as_clue(match) if loose or is_simulated(match.line.body) or _RECAP.search(match.line.body) else None
    )


def survived_fault(match: Match, facts: Facts) -> Classification | None:
    """The kernel's log holds old faults too. One after which tests passed counts as a warning."""
    if not (
        facts.cursor
        and match.is_outage
        and match.cause == "gpu-hardware"
        and contains(_KERNEL_LOG, match.line.text.encode())
    ):
        return None
    passed = contains(_A_PASS, facts.cursor.text_after(20_000))
    return Classification(match.verdict, match.cause, tentative=True) if passed else None


def file_server_came_back(match: Match, facts: Facts) -> Classification | None:
    """A file server that answered again, or after which tests passed, did not hang the job."""
    if not (facts.cursor and match.is_outage and says(STALLED_FILE_SERVER, match.line.body)):
        return None
    back = contains(rf"{_A_PASS}|nfs: server \S+ OK|Connection restored to", facts.cursor.text_after(20_000))
    return Classification(match.verdict, match.cause, tentative=True) if back else None


def limit_outside_the_code(match: Match, facts: Facts) -> Classification | None:
    """The time ran out in a command that only asks about the GPUs, or only downloads."""
    if not (facts.cursor and "time-limit" in match.rule.tags):
        return None
    rule = hung_errand(match.line.body.encode(errors="replace"), facts.cursor.text_before(20_000))
    return as_rule(rule) if rule else None


def limit_by_activity(match: Match, facts: Facts) -> Classification | None:
    """Gives a time or memory limit to the build or the tests, by which of them was running."""
    if not (facts.cursor and match.verdict == "unknown" and match.cause):
        return None
    before = facts.cursor.text_before(8000)
    if activity := latest_activity(before + match.line.text.encode()):
        return Classification("test" if activity == "testing" else "build", match.cause)
    if match.cause == "timeout" and runs_own_program(before):
        return Classification("test", "timeout")
    if match.cause == "oom" and "any-sender" not in match.rule.tags:
        return Classification("test", "oom")
    return Classification("unknown", None)


def raised_by_engine(match: Match, facts: Facts) -> Classification | None:
    """An action or Jenkins raised the exception, rather than the project."""
    if not (facts.cursor and match.raised) or match.frame or match.role == "clue":
        return None
    below = facts.cursor.text_after(300)
    if match.cause == "oom" and match.line.body.startswith("java.") and contains(_ENGINE_FRAME, below):
        return Classification("infra", "agent-lost")
    if not match.is_generic:
        return None
    if match.line.annotated and _HOOK_FAILED in below and "exit code" not in match.line.body:
        # The runner's container hook says this of a step's failure too, but then gives its exit code.
        return as_rule(tagged("runner-set-up"), "symptom")._replace(proof=match.line)
    text = b" at " + match.line.body.encode(errors="replace") + below
    engines = match.line.annotated or contains(_ENGINE_FRAME, text)
    return Classification("unknown", None, "symptom") if engines else None


def raised_in_build(match: Match, facts: Facts) -> Classification | None:
    cursor = facts.cursor
    if not (cursor and match.raised) or match.verdict != "test" or match.own:
        return None
    traceback = cursor.text_before(6000).rpartition(b"Traceback")[2]
    building = contains(_BUILD_FRAMES, traceback) or b"[end of output]" in cursor.text_after(300)
    return as_build(match) if building else None


def gpu_needed_to_build(match: Match, facts: Facts) -> Classification | None:
    """Builds seldom see a GPU, and a Dockerfile's steps never do, so one that needs it is at fault itself."""
    if not (match.is_outage and match.cause == "gpu-unavailable"):
        return None
    building = is_in_a_vertex(match.line)
    if not building and facts.cursor and match.raised and says(NO_GPU_AT_ALL, match.line.body):
        command = running_command(facts.cursor.text_before(6000))
        building = contains(_BUILD_FRAMES, traceback_above(facts.cursor)) or contains(_DOCS_COMMAND, command)
    return Classification("build", "configure") if building else None


def no_workspace_in_image(match: Match, facts: Facts) -> Classification | None:
    """A Dockerfile's step sees only what the steps before it made, so no other job left that there."""
    ours = match.is_outage and match.cause == "workspace" and is_in_a_vertex(match.line)
    return Classification("build", "configure") if ours and says(_LEFT_BEHIND, match.line.body) else None


def expected_status(match: Match, facts: Facts) -> Classification | None:
    """GoogleTest prints each operand's source, then its value. A status in the source was expected."""
    if not (facts.cursor and match.is_outage and match.line.body.isidentifier()):
        return None
    return as_clue(match) if any(line.body.startswith("Which is") for line in facts.cursor.after(1)) else None
