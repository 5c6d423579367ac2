"""Tells from a step's output whether it was compiling, installing or testing."""

from typing import Literal

from gpulane.triage.rules.patterns import contains, expression

Activity = Literal["compiling", "installing", "testing"]

_SIGNS: dict[Activity, str] = {
    "compiling": (
        r"\] (?:Building|Linking|Compiling|Generating) "
        r"|\b(?:nvcc|hipcc|cc1plus|cicc|ptxas|ninja|gcc|rustc|msbuild)\b|\b(?:clang|g|c)\+\+ "
        r"|Building (?:wheel|editable|extension)|running build_ext|\bCompiling \S|CMakeFiles/"
        r"|\b(?:cmake --|bazel |cargo |go |docker |conda[ -]|python -m )build\b|(?m:^|Z )#\d+ (?:\d+\.|\[)"
        r"|\.(?:cu|cpp|cc|hip)\.o\b|\bBuilt target |In file included from|Build did NOT complete"
    ),
    "installing": (
        r"\b(?:pip3?|conda|mamba|apt|apt-get|dnf|yum|npm|poetry) (?:-\S+ )*install\b"
        r"|\bCollecting [a-zA-Z][\w.-]+[=<>]|Solving environment|Preparing metadata|Getting requirements to"
        r"|\bsetup\.py\b|-- (?:Configuring|Detecting|Found) |\bchecking (?:for|whether) "
        r"|Resolving dependencies|did not complete successfully|returned a non-zero code"
    ),
    "testing": (
        r"::test|\bPASSED\b|\.py [.sxF]+|\[ +(?:RUN|OK|FAILED) +\]|test session starts|\bpytest\b"
        r"|\bStart +\d+: |\.\.\. ok\b|Running \S*test|\btest_\w+|\btorchrun\b|\b[Rr]ank ?\d"
        r"|\b(?:ctest|unittest|gtest|mpirun|nosetests)\b|=== RUN"
        r"|\b(?:make|ninja|bazel|cargo|go|npm|yarn|mvn) (?:test|check)\b|\bTest +#\d|\w_tests?\b"
        r"|\bTest[A-Z]\w+|[a-z]Tests?\b|\b[Rr]unning (?:\S+ )?tests?\b|\b(?:[Ee]poch|[Ii]teration) \d"
        r"|[NR]CCL (?:INFO|WARN)|local_rank|\btests?/\S+\.py"
    ),
}


def is_testing(text: bytes) -> bool:
    return contains(_SIGNS["testing"], text)


def latest_activity(text: bytes) -> Activity | None:
    """The activity of the last line that shows one. Building a test counts as compiling."""
    seen: list[tuple[int, Activity]] = []
    for activity, signs in _SIGNS.items():
        ends = [found.end() for found in expression(signs).finditer(text)]
        if ends:
            seen.append((text.count(b"\n", 0, ends[-1]), activity))
    return max(seen, key=lambda sign: sign[0])[1] if seen else None
