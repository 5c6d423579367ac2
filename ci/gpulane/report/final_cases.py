"""Turns all the tries at one test into its final case."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulane.model.plan import Job
from gpulane.model.report import Case, Recurrence, TrySummary
from gpulane.results.tries import Tries, Try


def case_of(job: Job, one: Try) -> Case:
    result, failure = one.result, one.failure
    # Only an exception's traceback shows whose fixture failed, and results without a process never said.
    if failure and not result.repeatable and (failure.kind != "raised" or not result.process):
        failure = replace(failure, shared_fixture=True)
    return Case(
        test=result.test,
        classname=result.classname,
        target=job.target,
        suite=job.suite,
        job=job.id,
        source=one.source,
        outcome=result.outcome,
        seconds=result.seconds,
        failure=failure,
        reason=result.reason,
        repro=result.repro,
        compiles=result.compiles,
        properties=result.properties,
        suite_properties=result.suite_properties,
    )


def final_case(job: Job, own: Sequence[Try], tries: Tries) -> Case:
    """Makes the case of the first failure that no pass has cleared, or else of the try that counts."""
    if len(own) == 1:
        return case_of(job, own[0])
    ran = [one for one in own if not (one.failure and one.failure.kind == "not-run")] or own[-1:]
    uncleared = tries.uncleared(ran)
    shown = _first_real(uncleared, tries) if uncleared else _without_failure(ran)
    # A pass alone holds the command with the earlier tests, without which the test would not fail.
    commands = [*(one for one in ran if not one.failure), shown, *ran]
    has_failed = any(one.failure for one in ran)
    return replace(
        case_of(job, shown),
        seconds=max(one.result.seconds for one in (ran if has_failed else [shown])),
        tries=_summaries(ran) if has_failed and len(ran) > 1 else (),
        earlier=tuple(one.failure for one in ran if one.failure and one is not shown),
        repro=next((one.result.repro for one in commands if one.result.repro), None),
        recurrence=_recurrence(ran, uncleared, tries),
    )


def _summaries(ran: Sequence[Try]) -> tuple[TrySummary, ...]:
    attempts = list(dict.fromkeys(one.source for one in ran))
    return tuple(
        TrySummary(
            outcome=one.result.outcome,
            seconds=one.result.seconds,
            attempt=attempts.index(one.source) + 1,
            repeat=one.repeat,
            failure=one.failure,
        )
        for one in ran
    )


def _first_real(failures: Sequence[Try], tries: Tries) -> Try:
    """Passes over what the machine caused. A test may kill itself, so only a later attempt replaces that."""

    def is_replaced(one: Try) -> bool:
        is_last_kill = one.failure is not None and one.failure.is_kill and one.source == failures[-1].source
        return tries.is_spoilt(one) and not is_last_kill

    return failures[0] if len(failures) == 1 else min(failures, key=is_replaced)


def _without_failure(ran: Sequence[Try]) -> Try:
    """Picks the last pass or skip. A skip hides no flaky pass, and a replay no first pass's measurements."""
    counted, *later = (one for one in ran if not one.failure)
    has_failed = any(one.failure for one in ran)
    for one in later:
        replaces_pass = one.repeat != "replay" and (one.result.outcome == "passed" or not has_failed)
        if replaces_pass or counted.result.outcome != "passed":
            counted = one
    return counted


def _recurrence(ran: Sequence[Try], uncleared: Sequence[Try], tries: Tries) -> Recurrence | None:
    if not uncleared or any(one.repeat == "retry" for one in uncleared):
        return None
    if not any(one.repeat == "retry" and one.result.outcome == "passed" for one in ran):
        return "only-in-replay" if all(one.repeat == "replay" for one in uncleared) else None
    recurred = any(one.repeat == "replay" and not tries.is_spoilt(one) for one in uncleared)
    return "in-order" if recurred else "not-replayed"
