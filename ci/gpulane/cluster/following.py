"""Submits work to Slurm, and follows it until all is accounted for."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.clients.slurm import Slurm, SlurmError
from gpulane.cluster import findings
from gpulane.cluster.batch_script import Checkout
from gpulane.cluster.cancelling import cancel_jobs
from gpulane.cluster.decisions import WAITING_STATES, Decision, Observation, chief_entry, decide, is_live
from gpulane.cluster.path_checks import WAIT_SECONDS, PathChecks
from gpulane.cluster.progress import QueueProgress, waiting_for
from gpulane.cluster.records import record_stop
from gpulane.cluster.submissions import ENDED, STARTED, Submission, Submissions
from gpulane.cluster.submitting import Submitter
from gpulane.cluster.work import Work
from gpulane.model.cluster import QueueEntry, SlurmOptions
from gpulane.model.findings import Finding
from gpulane.model.plan import Plan
from gpulane.model.runs import Settings
from gpulane.util.console import say

MOST_RESUBMISSIONS = 2
OUTAGE_SECONDS = 900.0
LOOK_SECONDS = 0.5  # between looks at the results folder, which cost the controller nothing
ASK_SECONDS = (2.0, 30.0)  # between questions to the controller: a tenth of the time so far, within these


@dataclass(eq=False)
class _Followed:
    work: Work
    submission: Submission | None = None  # None: it waits for other work
    found: bool = False  # an earlier gpulane submitted it, and this one has not seen it alive
    id: str | None = None
    unsure: bool = False  # Slurm may have it, though no id is known
    queued_at: float = 0.0
    slurm_state: str = ""
    changed_at: float = 0.0
    cause: Finding | None = None  # of its latest resubmission
    state: str = "waiting for another job of this run"
    outcome: bool | None = None  # whether it got to its end, and what follows it may start


@dataclass(kw_only=True)
class Follower:
    plan: Plan
    checkout: Checkout
    settings: Settings
    slurm: Slurm
    interruptible: Callable[[], AbstractContextManager[None]]  # inside it, a signal raises KeyboardInterrupt
    doubts_paths: bool = False  # one of them is on this machine's own disk
    _all: dict[str, _Followed] = field(default_factory=dict)
    _unwanted: set[str] = field(default_factory=set)  # the ids of jobs to cancel
    _sharing: set[SlurmOptions] = field(default_factory=set)  # where a job has found the shared paths
    _away_since: float | None = None

    def __post_init__(self) -> None:
        self._files, self._progress = Submissions(self.checkout.out), QueueProgress()
        self._submitter = Submitter(self.slurm, self.plan, self.checkout, self.settings.args)
        self._checks = PathChecks(self._submitter, self.checkout)

    def run(self, works: Sequence[Work]) -> set[str]:
        """Returns the ids of the jobs whose work did not succeed. Whatever stops it cancels their jobs."""
        began = time.monotonic()
        found = {one.work: one for one in self._files.unsettled() if one.plan == self.plan.id}
        for work in works:
            is_found = work.name in found
            self._all[work.name] = _Followed(
                work, found.get(work.name), found=is_found, unsure=is_found, queued_at=began
            )
        own, ended = {job.id for work in works for job in work.jobs}, self._files.having(ENDED)
        for name, left in found.items():
            if name not in self._all and left.name in ended and own.issuperset(left.jobs):
                self._files.settle(left.name)  # a build or a conversion that is no longer needed
        try:
            if any(one.found for one in self._open):
                self._ask()
            self._submit_all()
            while self._open:
                self._pause(min(max((time.monotonic() - began) / 10, ASK_SECONDS[0]), ASK_SECONDS[1]))
                self._ask()
                self._submit_all()
        except KeyboardInterrupt:
            pass
        finally:
            self._cancel_the_rest()
        return {job.id for one in self._all.values() if not one.outcome for job in one.work.jobs}

    @property
    def _open(self) -> list[_Followed]:
        return [one for one in self._all.values() if one.outcome is None]

    def _pause(self, seconds: float) -> None:
        """Waits for the time to ask again, which comes early when the last running job says it is done."""
        self._progress.show({name: one.state for name, one in self._all.items()})
        awaited = {one.submission.name for one in self._open if one.submission}
        if awaited <= self._files.having(ENDED):
            seconds = ASK_SECONDS[0]
        until = time.monotonic() + seconds
        with self.interruptible():
            while time.monotonic() < until:
                is_done = awaited <= self._files.having(ENDED)
                time.sleep(LOOK_SECONDS)
                if is_done and self._away_since is None and seconds > ASK_SECONDS[0]:
                    return

    def _submit_all(self) -> None:
        active = [one for one in self._open if one.submission and one.work.writes]
        for one in self._open:
            before = self._all.get(one.work.after or "")
            if before and before.outcome is False:  # its records serve this job too
                self._close(one, "not run", succeeded=False)
            is_ready = not one.submission and (before is None or before.outcome)
            if is_ready and not any(one.work.clashes(other.work) for other in active):
                self._renew(one)
                active += [one] if one.work.writes else []
        for one in self._open:
            if one.submission and not (one.id or one.unsure or self._submit(one, one.submission)):
                break

    def _renew(self, one: _Followed, excluded: Sequence[str] = (), notes: Sequence[str] = ()) -> None:
        if one.submission:
            self._files.settle(one.submission.name)
        one.submission = Submission(
            name=f"gpulane-{one.work.name}-{os.urandom(4).hex()}",
            plan=self.plan.id,
            work=one.work.name,
            jobs=tuple(job.id for job in one.work.jobs),
            prepares=one.work.prepares,
            settings=replace(self.settings, args=None),
            excluded=tuple(excluded),
            notes=tuple(notes),
        )
        one.id, one.unsure, one.found, one.slurm_state = None, False, False, ""
        one.queued_at, one.state = time.monotonic(), "waiting to be submitted"
        self._files.write(one.submission)

    def _submit(self, one: _Followed, submission: Submission) -> bool:
        """Returns False if Slurm takes no job for now."""
        one.unsure = True
        try:
            with self.interruptible():
                one.id = self._submitter.submit(one.work, submission)
            one.state = waiting_for("")
        except SlurmError as error:
            one.unsure = error.passing
            if not error.passing:
                self._act(one, Decision("fail", findings.refused(one.work, str(error))), refusal=True)
                return True
            one.state = f"waiting to be submitted: {error}"
            if time.monotonic() - one.queued_at > one.work.options.queue_timeout:
                self._fail(one, findings.waited_too_long(one.work, str(error)))
            return one.outcome is not None
        return True

    def _ask(self) -> None:
        try:
            with self.interruptible():
                entries = self.slurm.queue()
        except SlurmError as error:
            self._bear_outage(error)
            return
        self._away_since = None
        by_name = defaultdict(list)
        for entry in entries:
            by_name[entry.name].append(entry)
        started, ended = self._files.having(STARTED), self._files.having(ENDED)
        self._sharing |= {o.work.options for o in self._open if o.submission and o.submission.name in started}
        for one in self._open:
            if one.outcome is None and one.submission and (one.id or one.unsure):
                name = one.submission.name
                seen = self._observe(one, name, chief_entry(by_name[name]), name in started, name in ended)
                decision = decide(one.work, seen, self.checkout)
                if decision.action != "wait":
                    self._unwanted.update(entry.id for entry in by_name[name] if is_live(entry))
                self._act(one, decision, refusal=bool(seen.entry and seen.entry.state in WAITING_STATES))
        if self.doubts_paths:
            self._check_paths(entries)
        if self._unwanted and self._open:
            with contextlib.suppress(SlurmError):
                self.slurm.cancel(sorted(self._unwanted))
                self._unwanted.clear()

    def _check_paths(self, entries: Sequence[QueueEntry]) -> None:
        for options, finding in self._checks.failed(entries).items():
            if options not in self._sharing:
                self._stop(options, finding)
        long_ago = time.monotonic() - WAIT_SECONDS
        waiting = [one.work for one in self._open if one.id and one.queued_at < long_ago]
        self._checks.start([work for work in waiting if work.options not in self._sharing])

    def _stop(self, options: SlurmOptions, finding: Finding) -> None:
        for one in [one for one in self._open if one.work.options == options]:
            self._fail(one, finding)

    def _observe(
        self, one: _Followed, name: str, entry: QueueEntry | None, started: bool, ended: bool
    ) -> Observation:
        now, state = time.monotonic(), f"{entry.state if entry else 'unknown'} {ended}"
        if state != one.slurm_state:
            one.slurm_state, one.changed_at = state, now
        if entry:
            one.id, one.found = entry.id, one.found and not is_live(entry)
            running = f"{entry.state.lower()} on {entry.nodes}, as Slurm's job {entry.id}"
            one.state = waiting_for(entry.reason) if entry.state in WAITING_STATES else running
        return Observation(
            entry=entry,
            accepted=one.id is not None,
            started=started,
            shared=one.work.options in self._sharing,
            ending=self._files.ending(name) if ended else None,
            queued=now - one.queued_at,
            in_state=now - one.changed_at,
            log=self._files.last_lines(name) if started and not ended else (),
        )

    def _act(self, one: _Followed, decision: Decision, *, refusal: bool) -> None:
        submission, finding = one.submission, decision.finding
        assert submission
        if decision.action == "submit":
            one.unsure = one.found = False
        elif (decision.action == "done" and submission.abandoned) or (finding and one.found):
            self._renew(one)  # it stopped while nobody followed it, and the user asks for the rest
        elif decision.action == "done":
            ending = self._files.ending(submission.name)
            is_blocked = bool(ending and ending.blocked)
            self._close(one, "failed" if is_blocked else "done", succeeded=not is_blocked)
        elif finding is None:
            return
        elif decision.action == "resubmit" and len(submission.notes) < MOST_RESUBMISSIONS:
            self._resubmit(one, submission, finding, decision.avoid)
        elif decision.action == "stop":
            self._stop(one.work.options, finding)
        elif refusal and submission.excluded and one.cause and not finding.retryable:
            self._when_no_other_node(one, submission, one.cause)
        else:
            self._fail(one, finding)

    def _resubmit(self, one: _Followed, submission: Submission, cause: Finding, nodes: str) -> None:
        if one.work.nodes > 1 and ("," in nodes or "[" in nodes):
            try:
                nodes = ",".join(self.slurm.unsound_nodes(nodes))
            except SlurmError:
                nodes = ""
        away = f", away from {nodes}" if nodes else ""
        note = f"{one.work.name} was submitted again{away}: {cause.summary}."
        self._renew(one, [*submission.excluded, *filter(None, [nodes])], [*submission.notes, note])
        one.cause = cause
        say(note)

    def _when_no_other_node(self, one: _Followed, submission: Submission, cause: Finding) -> None:
        if cause.cause == "scheduler":  # so nothing is wrong with the node
            self._renew(one, (), submission.notes)
        else:
            self._fail(one, cause)

    def _bear_outage(self, error: SlurmError) -> None:
        """Goes on by the jobs' own files, since they run without the controller."""
        now = time.monotonic()
        if self._away_since is None:
            self._away_since = now
            say(f"Slurm's controller does not answer, and is asked again: {error}")
        # Once Slurm has named a job, its commands are known to work here, whatever they say now.
        may_return = error.passing or any(one.id for one in self._all.values())
        gives_up = now - self._away_since > OUTAGE_SECONDS or not may_return
        ended = self._files.having(ENDED)
        for one in self._open:
            name = one.submission.name if one.submission else ""
            ending = self._files.ending(name) if name in ended else None
            if ending and not ending.fault:
                self._act(one, Decision("done"), refusal=False)
            elif gives_up:
                record_stop(self.checkout.out, self.plan, one.work, findings.controller_away(str(error)))
                if one.submission:
                    self._files.write(replace(one.submission, abandoned=True))
                one.outcome, one.state = False, "left to run by itself"

    def _fail(self, one: _Followed, finding: Finding) -> None:
        notes = one.submission.notes if one.submission else ()
        record_stop(self.checkout.out, self.plan, one.work, finding, notes)
        self._unwanted.update(filter(None, [one.id]))
        self._close(one, finding.summary, succeeded=False)

    def _close(self, one: _Followed, state: str, *, succeeded: bool) -> None:
        one.outcome, one.state = succeeded, state
        if one.submission:
            self._files.settle(one.submission.name)

    def _cancel_the_rest(self) -> None:
        rest = self._open
        names = {one.submission.name for one in rest if one.submission and (one.id or one.unsure)}
        ids = self._unwanted | {one.id for one in rest if one.id} | set(self._checks.live)
        is_gone = not (names or ids) or cancel_jobs(self.slurm, ids, names)
        ended = self._files.having(ENDED)
        for one in rest:
            if not (one.submission and one.submission.name in ended):
                record_stop(self.checkout.out, self.plan, one.work, None)
            one.state = "cancelled"
            if one.submission and is_gone:
                self._files.settle(one.submission.name)
            elif one.submission:
                self._files.write(replace(one.submission, abandoned=True))
        self._progress.show({name: one.state for name, one in self._all.items()})
