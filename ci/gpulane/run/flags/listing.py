"""`gpulane run --collect-only`: lists the tests in a folder of its own, so that earlier results stay."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.findings import overall_verdict
from gpulane.model.phrases import plural
from gpulane.model.report import Report
from gpulane.report.pytest_flags import is_no_tests
from gpulane.results.folder import PREVIOUS, readying
from gpulane.util.escape import inert_line


@contextlib.contextmanager
def scratch_folder(out: Path) -> Iterator[Path]:
    """Yields a results folder that has the images and builds of `out`, and that no other command reads."""
    with readying(out):
        (out / PREVIOUS).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out / PREVIOUS, ignore_cleanup_errors=True) as scratch:
        for name in ("images", "builds"):
            with contextlib.suppress(OSError):  # what is missing is made again
                shutil.copytree(out / name, Path(scratch, name), copy_function=os.link)
        yield Path(scratch)


def listing(report: Report, tests: Sequence[str]) -> tuple[Report, str]:
    """Returns the report of what went wrong while collecting, and the list."""
    tests = list(dict.fromkeys(tests))
    findings = tuple(f for f in report.findings if f.blocking and not (tests and is_no_tests(f)))
    lines = [*(inert_line(test, 4000) for test in tests), "", f"{plural(len(tests), 'test')} collected", ""]
    return replace(report, verdict=overall_verdict(findings), findings=findings, notes=()), "\n".join(lines)
