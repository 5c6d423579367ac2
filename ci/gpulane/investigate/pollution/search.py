"""Narrows what runs before a test down to what breaks it: first whole files, then their tests."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache

from gpulane.investigate.pollution.shrinking import shrink
from gpulane.investigate.pollution.trials import Trial, Trials
from gpulane.model.findings import Finding, FindingError
from gpulane.model.phrases import plural

CONFIRMATIONS = 3  # each way, so that a merely flaky test seldom passes for a polluted one


@dataclass(frozen=True)
class Polluted:
    failure: Finding
    tests: list[str]
    imports: list[str]  # files that do harm though none of their tests runs
    arguments: list[str]  # for pytest


@dataclass(frozen=True)
class FailsAlone:
    trial: Trial
    only_forked: bool


@dataclass(frozen=True)
class Flaky:
    failure: Finding


@dataclass(frozen=True)
class NotReached:
    """The test passes alone, but among others it is skipped, or never starts."""

    files: int


Found = Polluted | FailsAlone | Flaky | NotReached | None  # None: it passes in every order that was tried


class Search:
    def __init__(self, trials: Trials, test: str, say: Callable[[str], None]) -> None:
        self._trials, self._test, self._say = trials, test, say
        self._file = test.partition("::")[0]
        self._run = cache(self._run_files)

    def run(self, files: Sequence[str]) -> Found:
        alone = self._check_machine(self._trials.run([self._test]))
        if not alone.passed:
            only_forked = bool(alone.failure) and self._trials.run([self._test], isolation="fresh").passed
            return FailsAlone(alone, only_forked)
        others = [file for file in files if file != self._file]
        as_given = tuple(files) if self._file in files else (*others, self._file)
        # pytest imports every file before it runs any test, so later files can do harm too.
        orders = dict.fromkeys([(self._file,), as_given, (*others, self._file)])
        for order in orders:
            if failure := self._run(order, ()).failure:
                return self._narrow(order, failure)
        return next((NotReached(len(order)) for order in orders if not self._run(order, ()).passed), None)

    def _narrow(self, order: tuple[str, ...], failure: Finding) -> Found:
        def keeping(others: Collection[str]) -> tuple[str, ...]:
            return tuple(file for file in order if file in others or file == self._file)

        others = [file for file in order if file != self._file]
        files = keeping(shrink(others, lambda kept: _same(self._run(keeping(set(kept)), ()), failure)))
        earlier = self._run(files, ()).earlier

        def fails_after(kept: list[str]) -> bool:
            return _same(self._run(files, tuple(sorted(set(earlier) - set(kept)))), failure)

        tests = shrink(earlier, fails_after)
        by_file = {file: [test for test in tests if test.startswith(f"{file}::")] for file in files}
        imports = [file for file in files if not by_file[file] and file != self._file]
        by_file[self._file].append(self._test)
        exact = [argument for file in files for argument in by_file[file] or [file]]
        # Node ids make pytest import their files first, so they can hide a clash between imports.
        for arguments in [list(files)] if self._run(files, ()).on_import else [exact, list(files)]:
            if (tests or imports) and self._confirmed(arguments, failure):
                return Polluted(failure, tests, imports, arguments)
        return Flaky(failure)

    def _confirmed(self, arguments: list[str], failure: Finding) -> bool:
        """Repeats the failure and the pass, and once in a fresh process, as the user will run it."""
        self._say("pollution: confirming")
        return _same(self._trials.run(arguments, isolation="fresh"), failure) and all(
            _same(self._trials.run(arguments), failure) and self._trials.run([self._test]).passed
            for _ in range(CONFIRMATIONS)
        )

    def _run_files(self, files: tuple[str, ...], without: tuple[str, ...]) -> Trial:
        trial = self._check_machine(self._trials.run(files, without))
        outcome = "fails" if trial.failure else "passes" if trial.passed else "is skipped"
        self._say(
            f"pollution: with {plural(len(files), 'file')}, after {plural(len(trial.earlier), 'test')}, "
            f"it {outcome}"
        )
        return trial

    def _check_machine(self, trial: Trial) -> Trial:
        if trial.failure and trial.failure.cause in ("gpu-hardware", "disk-full"):
            raise FindingError(trial.failure)  # no later trial could be trusted
        return trial


def _same(trial: Trial, failure: Finding) -> bool:
    return trial.failure is not None and trial.failure.fingerprint == failure.fingerprint
