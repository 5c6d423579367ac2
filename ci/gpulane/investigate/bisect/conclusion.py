"""Turns the end of a bisection into findings and notes."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpulane.investigate.answers import Investigation, make_answer
from gpulane.investigate.bisect.bisection import Narrowed, WrongEnd, failure_rate, passes_needed
from gpulane.investigate.bisect.journal import BisectStep, Journal, bisected_failure, mark, marks, why_skipped
from gpulane.investigate.bisect.spaces import SearchSpace
from gpulane.investigate.subject import CPU
from gpulane.model.findings import Evidence, Finding
from gpulane.model.phrases import plural
from gpulane.model.root_causes import make_finding


@dataclass
class Conclusion:
    space: SearchSpace
    journal: Journal
    out: Path
    without_gpu: bool

    def __post_init__(self) -> None:
        self._expected = bisected_failure(self.space.range, self.journal.runs)
        self._marks = marks(self.journal.runs, self._expected)

    def investigation(self, ending: Narrowed | WrongEnd | None) -> Investigation:
        """Builds the result. With no ending, the bisection was cancelled."""
        suspects = ending.suspects if isinstance(ending, Narrowed) else ()
        if ending is None:
            findings = [make_finding("cancelled", None, "The bisection was cancelled", action=self._resume())]
        elif isinstance(ending, WrongEnd):
            findings = [self._wrong_end(ending)]
        else:
            findings = [self._found(suspects[0]) if len(suspects) == 1 else self._ambiguous(suspects)]
        needs_gpu = self._needs_gpu(ending)
        return make_answer(
            findings,
            self._notes(needs_gpu),
            first_bad=suspects[0] if len(suspects) == 1 else None,
            suspects=suspects,
            needs_gpu=needs_gpu,
            steps=[self._step(run) for run in self.journal.runs],
        )

    def _found(self, candidate: str) -> Finding:
        assert self._expected
        failures = (f for run in self.journal.runs if run.candidate == candidate for f in run.failures)
        there = next(failure for failure in failures if failure.fingerprint == self._expected.fingerprint)
        summary = f"The first bad {self.space.noun} is {self.space.describe(candidate)}"
        return replace(
            there, summary=summary, action=f"Author: look in that {self.space.noun} for the cause."
        )

    def _ambiguous(self, suspects: tuple[str, ...]) -> Finding:
        assert self._expected
        *skipped, bad = suspects
        evidence = [
            Evidence("", 0, f"{self.space.describe(bad)}: {self._expected.summary}"),
            *(Evidence("", 0, f"{self.space.describe(c)}: {why_skipped(self._last(c))}") for c in skipped),
        ]
        summary = (
            f"The first bad {self.space.noun} is one of {len(suspects)}, "
            f"since {len(skipped)} of them could not be judged"
        )
        action = f"Read their changes. If the machine was at fault: {self._resume()}"
        finding = make_finding("unknown", None, summary, evidence=evidence, action=action)
        return replace(finding, tests=self._expected.tests)

    def _wrong_end(self, wrong: WrongEnd) -> Finding:
        candidate = self.space.range.good if wrong.end == "good" else self.space.range.bad
        run, where = self._last(candidate), f"the {wrong.end} end, {self.space.describe(candidate)}"
        if wrong.mark == "good":
            summary = f"The test passed {plural(len(self._marks[candidate]), 'time')} at {where}"
            action = (
                "Check --bad and --target, and that the test imports what is being bisected. "
                "For a rare failure, raise --repeat."
            )
            if self.space.noun == "commit":
                action += " Uncommitted changes are not tested."
            return make_finding("unknown", None, summary, action=action)
        if wrong.mark == "bad":
            assert self._expected
            action = "Choose an older --good, or check that the test imports what is being bisected."
            summary = f"The test fails alike at {where}"
            return make_finding("unknown", None, summary, evidence=self._expected.evidence, action=action)
        summary = f"The test cannot be judged at {where}: {why_skipped(run)}"
        problem = next(iter((*run.obstacles, *run.failures)), None)
        if problem and problem.verdict == "infra":
            return replace(problem, summary=summary, action=f"{problem.action} Then: {self._resume()}")
        action = f"Choose another --{wrong.end}. {problem.action if problem else ''}".strip()
        return make_finding(
            "unknown", None, summary, evidence=problem.evidence if problem else (), action=action
        )

    def _needs_gpu(self, ending: Narrowed | WrongEnd | None) -> bool | None:
        """Whether the failure needs a GPU. None if unknown, as when both ends fail without one."""
        if not self.without_gpu or ending is None:
            return None
        if isinstance(ending, Narrowed):
            return False
        if self.journal.request.sought.target != CPU.name:
            return None  # nobody has said that it fails on a GPU
        run = self._last(self.space.range.bad)
        return True if ending.end == "bad" and (run.passed or run.skipped) and not run.obstacles else None

    def _notes(self, needs_gpu: bool | None) -> list[str]:
        notes = []
        if needs_gpu:
            notes.append("The failure does not show without a GPU; try a target that has one.")
        elif needs_gpu is not None:
            notes.append("The failure shows without a GPU, so none is needed.")
        failures, total = failure_rate(self._marks)
        if failures < total:
            passes = passes_needed(self._marks, self.journal.request.repeat)
            notes.append(
                f"The test is flaky: bad steps failed {failures} of {total} runs, so a good one had to pass "
                f"{plural(passes, 'time')}."
            )
        for candidate, own in self._marks.items():
            if set(own) == {"skip"}:
                notes.append(
                    f"Skipped {self.space.describe(candidate)}: {why_skipped(self._last(candidate))}"
                )
        size = plural(len(self.space.range.candidates), self.space.noun)
        return [*notes, f"{plural(len(self.journal.runs), 'run')} for {size}; their logs are in {self.out}."]

    def _step(self, run: BisectStep) -> dict[str, str]:
        result = mark(run, self._expected)
        return {"at": run.candidate, "result": result, "reason": why_skipped(run) if result == "skip" else ""}

    def _last(self, candidate: str) -> BisectStep:
        return next(run for run in reversed(self.journal.runs) if run.candidate == candidate)

    def _resume(self) -> str:
        return f"`gpulane bisect --resume {shlex.quote(str(self.out))}` goes on from here."
