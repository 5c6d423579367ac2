"""Turns the JUnit files of a `command` suite into results."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gpulane.model.attempts import Result
from gpulane.model.report import Case

# What tells two runs of one file apart: PyTorch adds 16 hex digits, unittest-xml-reporting the time.
RUN_SUFFIX = re.compile(r"-[0-9a-f]{14,}(?=\.xml$)")


def results_from_reports(reports: Iterable[tuple[str, list[Case]]]) -> Iterator[Result]:
    """Yields the results of `reports`, which are file names with their cases, oldest first.

    A name that recurs in a later run of the same file is the command's own retry. Anywhere else it is
    another test (another backend, say), and gets another name so that its pass cannot hide a failure.
    """
    names: dict[tuple[str, str, int], str] = {}
    variants: Counter[str] = Counter()
    for file, cases in reports:
        series = RUN_SUFFIX.sub("", file)
        in_file: Counter[str] = Counter()
        for case in cases:
            in_file[case.id] += 1
            key = (case.id, series, in_file[case.id])
            if key not in names:
                variants[case.id] += 1
                names[key] = case.test if variants[case.id] == 1 else f"{case.test} #{variants[case.id]}"
            others = [
                Result(test=names[key], classname=case.classname, outcome="failed", failure=failure)
                for failure in case.earlier
            ]
            shown = Result(
                test=names[key],
                classname=case.classname,
                outcome=case.outcome,
                seconds=case.seconds,
                failure=case.failure,
                reason=case.reason,
                repro=case.repro,
                properties=case.properties,
                suite_properties=case.suite_properties,
            )
            # A failed case shows its first try, and any other case its last.
            yield from [shown, *others] if case.failed else [*others, shown]
