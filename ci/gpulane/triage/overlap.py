"""Removes the failures that a log and a JUnit file both report, under different names."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulane.model.findings import Finding


def _name(test: str) -> str:
    """A test's last class or module and its name: all that node ids, JUnit and headings share."""
    path, bracket, parameters = test.partition("[")
    parts = path.replace(".py::", ".").replace("::", ".").replace("/", ".").split(".")
    return ".".join(parts[-2:]) + bracket + parameters


def without_repeated_tests(from_logs: Sequence[Finding], from_junit: Sequence[Finding]) -> list[Finding]:
    """The logs' findings, less those about tests whose failures JUnit reports with the same verdict."""
    reported = {(found.verdict, found.blocking, _name(test)) for found in from_junit for test in found.tests}
    fingerprints = {found.fingerprint for found in from_junit}

    def repeats(found: Finding) -> bool:
        names = {(found.verdict, found.blocking, _name(test)) for test in found.tests}
        return bool(names) and names <= reported

    # One that will fold into JUnit's still adds its job, its repro and a line of the log.
    kept = [found for found in from_logs if found.fingerprint in fingerprints or not repeats(found)]
    return [replace(found, tests=()) if repeats(found) else found for found in kept]
