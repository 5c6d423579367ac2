"""The one table of what may change the classification that a rule gave."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Literal, NamedTuple

from gpulane.triage.decide import by_line, by_machine, by_own_doing, by_peer, by_step
from gpulane.triage.decide.facts import Classification, Facts
from gpulane.triage.formats.outline import Step
from gpulane.triage.matches import Match, Signal

# When an adjustment can be made: as the line is read, once its step is over, once the machine's state is
# known, as it explains a failed test, or as it becomes a root cause.
Stage = Literal["line", "step", "machine", "test", "root"]


class Adjustment(NamedTuple):
    name: str  # shown by `--explain`
    stage: Stage
    apply: Callable[[Match, Facts], Classification | None]  # pure; None: it does not apply


# In order: each sees the result of those above it. The guard on `infra` comes after them all.
ADJUSTMENTS = (
    Adjustment("failed-assertion", "line", by_line.failed_assertion),
    Adjustment("compilers-own-check", "line", by_line.compilers_own_check),
    Adjustment("during-download", "line", by_peer.during_download),
    Adjustment("announced-download", "line", by_peer.announced_download),
    Adjustment("damaged-download", "line", by_peer.damaged_download),
    Adjustment("peer-not-named", "line", by_peer.peer_not_named),
    Adjustment("own-server", "line", by_peer.own_server),
    Adjustment("raised-by-test", "line", by_line.raised_by_test),
    Adjustment("hidden-by-ray", "line", by_line.hidden_by_ray),
    Adjustment("mask-out-of-range", "line", by_own_doing.mask_out_of_range),
    Adjustment("dirtied-by-the-job", "line", by_own_doing.dirtied_by_the_job),
    Adjustment("unfilled-address", "line", by_own_doing.unfilled_address),
    Adjustment("cut-off-by-the-job", "line", by_own_doing.cut_off_by_the_job),
    Adjustment("stubs-on-the-path", "line", by_own_doing.stubs_on_the_path),
    Adjustment("allocation-given-back", "line", by_own_doing.allocation_given_back),
    Adjustment("node-of-own-cluster", "line", by_own_doing.node_of_own_cluster),
    Adjustment("only-a-warning", "line", by_line.only_a_warning),
    Adjustment("retry-succeeded", "line", by_peer.retry_succeeded),
    Adjustment("in-background-thread", "line", by_peer.in_background_thread),
    Adjustment("doubtful-outage", "line", by_line.doubtful_outage),
    Adjustment("survived-fault", "line", by_line.survived_fault),
    Adjustment("file-server-came-back", "line", by_line.file_server_came_back),
    Adjustment("limit-outside-the-code", "line", by_line.limit_outside_the_code),
    Adjustment("limit-by-activity", "line", by_line.limit_by_activity),
    Adjustment("raised-by-engine", "line", by_line.raised_by_engine),
    Adjustment("raised-in-build", "line", by_line.raised_in_build),
    Adjustment("gpu-needed-to-build", "line", by_line.gpu_needed_to_build),
    Adjustment("no-workspace-in-image", "line", by_line.no_workspace_in_image),
    Adjustment("expected-status", "line", by_line.expected_status),
    Adjustment("taken-before-the-start", "line", by_machine.taken_before_the_start),
    Adjustment("outage-in-exception", "step", by_step.outage_in_exception),
    Adjustment("after-wrong-request", "step", by_step.after_wrong_request),
    Adjustment("after-own-crash", "step", by_step.after_own_crash),
    Adjustment("check-of-gpu-call", "step", by_step.check_of_gpu_call),
    Adjustment("check-of-missing-output", "step", by_step.check_of_missing_output),
    Adjustment("in-package-build", "step", by_step.in_package_build),
    Adjustment("in-build-command", "step", by_step.in_build_command),
    Adjustment("in-lint-step", "step", by_step.in_lint_step),
    Adjustment("compiler-crash", "step", by_step.compiler_crash),
    Adjustment("run-time-compiler", "step", by_step.run_time_compiler),
    Adjustment("full-shared-memory", "machine", by_machine.full_shared_memory),
    Adjustment("full-disk", "machine", by_machine.full_disk),
    Adjustment("held-by-another-job", "machine", by_machine.held_by_another_job),
    Adjustment("asserts-a-gpu", "machine", by_machine.asserts_a_gpu),
    Adjustment("failed-a-test", "test", by_step.failed_a_test),
    Adjustment("words-by-activity", "root", by_step.words_by_activity),
    Adjustment("relayed-by-engine", "root", by_step.relayed_by_engine),
    Adjustment("counted-failure", "root", by_step.counted_failure),
)


@cache
def _of_stage(stage: Stage) -> list[Adjustment]:
    return [adjustment for adjustment in ADJUSTMENTS if adjustment.stage == stage]


def adjust(match: Match, stage: Stage, facts: Facts) -> Match:
    for adjustment in _of_stage(stage):
        if answer := adjustment.apply(match, facts):
            match = reclassified(match, answer, adjustment.name)
    return match


def adjust_step(signals: Sequence[Signal], step: Step) -> None:
    """Makes each adjustment to all of a step's signals before the next, since they look at one another."""
    ours = [signal for signal in signals if not signal.own]
    for adjustment in _of_stage("step"):
        facts = Facts(neighbours=[signal.match for signal in ours], step=step)
        for signal in ours:
            if answer := adjustment.apply(signal.match, facts):
                signal.match = reclassified(signal.match, answer, adjustment.name)
    state = Facts(step=step)
    for signal in chain(ours, *(test.signals for test in step.tests)):
        if not signal.own:
            signal.match = adjust(signal.match, "machine", state)


def reclassified(match: Match, answer: Classification, name: str) -> Match:
    changed = match._replace(
        rule=answer.rule or match.rule,
        verdict=answer.verdict,
        cause=answer.cause,
        role=answer.role or match.role,
        tentative=match.tentative if answer.tentative is None else answer.tentative,
        proof=answer.proof or match.proof,
    )
    if changed == match:
        return match
    note = f"{name} ({match.label} to {changed.label})" if changed.label != match.label else name
    return changed._replace(adjustments=(*match.adjustments, note))
