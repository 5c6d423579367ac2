"""Tells from a step's output whether it was compiling, installing or testing."""

import re
from typing import Literal

from gpulane.triage.rules.patterns import contains, expression

Activity = Literal["compiling", "installing", "linting", "testing"]

_LINTERS = (
    r"\b(?:(?:es|py|cpp|tf|ya?ml|markdown|style|action|hado|golangci-)?lint(?:runner|er)?|pre-commit"
    r"|flake8|ruff"
    r"|black|isort|yapf|mypy|pyright|codespell|typos|prettier|clang-(?:format|tidy)|shellcheck|clippy"
    r"|(?:go|rust)fmt"
    r"|(?:cargo|go|terraform) fmt|spotless\w*|checkstyle|check[-_:]?format|format[-_:]check"
    r"|spell-?check\w*)\b"
    r"|git diff \S*(?:--exit-code|--quiet)"
)
_CHECKS = r"(?i)(?:^|[ /:_-])(?:check|validate|verify|audit)(?:$|[ .:_-])"
_COMMAND = r"(?m)(?:^|Z |\] |:\d\d )(\+ |\$ | > |\+\+ \w+ \[.*\]\$ |\[command\]|##\[group\]Run )(.*)"
_LAUNCHERS = r"^(?:\w+=\S* |(?:timeout|srun|mpiexec|numactl|time|env|stdbuf) (?:-\S+ |\d\S* )*)*"
_OWN_PROGRAM = (
    rf"{_LAUNCHERS}(?:(?:\./|(?:\S*/)?build/)(?:\S*/)?[\w-]+(?: |$)|(?:\S*/)?python[\d.]* (?:-u )?\S+\.py\b"
    r"|(?:bash |sh )?\S*(?:test|bench)\S*\.sh\b)"
)
_HELPER = (
    r"(?i)^\S*(?:configure|gradlew|bootstrap)|(?:setup|install|fetch|download|upload|publish|deploy|build_"
    r"|submit|wait|clean|sync|check|lint|prepare|provision|launch)"
)
# pip and many libraries print this as they start or end, whatever the job does.
_UPGRADE_ADVICE = re.compile(
    rb"(?:run:?|via the|with|\w: +\$)\s+\W?(?:\S+ -m )?pip install (?:\S+ )?(?:--upgrade|-U)"
)
_SIGNS: dict[Activity, str] = {
    "compiling": (
        r"\] (?:Building|Linking|Compiling|Generating) "
        r"|\b(?:nvcc|hipcc|cc1plus|cicc|ptxas|ninja|gcc|rustc|msbuild)\b|\b(?:clang|g|c)\+\+ "
        r"|Building (?:wheel|editable|extension)|running build_ext|\bCompiling \S|CMakeFiles/"
        r"|\b(?:cmake --|bazel |cargo |go |docker |conda[ -]|python -m )build\b|(?m:^|Z )#\d+ (?:\d+\.|\[)"
        r"|\.(?:cu|cpp|cc|hip)\.o\b|\bBuilt target |In file included from|Build did NOT complete"
        r"|\b(?:npm|pnpm|yarn) (?:run )?build\b|> Task :\S*compile|rpmbuild|Executing\(%(?:prep|build"
        r"|install)"
        r"|sphinx-build|Running Sphinx|cibuildwheel"
    ),
    "installing": (
        r"\b(?:pip3?|conda|mamba|apt|apt-get|dnf|yum|npm|poetry) (?:-\S+ )*install\b"
        r"|\bCollecting [a-zA-Z][\w.-]+[=<>]|Solving environment|Preparing metadata|Getting requirements to"
        r"|\bsetup\.py\b|-- (?:Configuring|Detecting|Found) |\bchecking (?:for|whether) "
        r"|Resolving dependencies|did not complete successfully|returned a non-zero code"
    ),
    "linting": r"(?m)(?:^|Z |\] )(?:[+$>] |##\[group\]Run )[^\n/=]{0,24}(?:" + _LINTERS + ")",
    "testing": (
        r"::test|\bPASSED\b|\.py [.sxF]+|\[ +(?:RUN|OK|FAILED) +\]|test session starts|\bpytest\b"
        r"|\bStart +\d+: |\.\.\. ok\b|Running \S*test|\btest_\w+|\btorchrun\b|\b[Rr]ank ?\d"
        r"|\b(?:ctest|unittest|gtest|mpirun|nosetests)\b|=== RUN"
        r"|\b(?:make|ninja|bazel|cargo|go|npm|yarn|mvn) (?:test|check)\b|\bTest +#\d|\w_tests?\b"
        r"|\bTest[A-Z]\w+|[a-z]Tests?\b|\b[Rr]unning (?:\S+ )?tests?\b|\b(?:[Ee]poch|[Ii]teration) \d"
        r"|[NR]CCL (?:INFO|WARN)|local_rank|\btests?/\S+\.py|\b(?:npm|pnpm|yarn) (?:run )?test\b|\d passing\b"
    ),
}


def is_testing(text: bytes) -> bool:
    return contains(_SIGNS["testing"], text)


def is_lint_command(command: str) -> bool:
    """Whether a step's command runs a linter, formatter or type checker, and does not also build or test."""
    text = command.encode(errors="replace")
    return contains(_LINTERS, text) and not contains(r"install|test|build|setup", text)


def is_check_command(command: str) -> bool:
    """Whether a step checks the sources by a script of the project's own, or audits its dependencies."""
    text = command.encode(errors="replace")
    return contains(_CHECKS, text) and not contains(r"(?i)gpu|health|disk|runner|driver|docker|smi", text)


def latest_activity(text: bytes) -> Activity | None:
    """The activity of the last line that shows one. Building a test counts as compiling."""
    seen: list[tuple[int, Activity]] = []
    if b"pip install" in text:
        text = _UPGRADE_ADVICE.sub(b"", text)
    for activity, signs in _SIGNS.items():
        ends = [found.end() for found in expression(signs).finditer(text)]
        if ends:
            seen.append((text.count(b"\n", 0, ends[-1]), activity))
    return max(seen, key=lambda sign: sign[0])[1] if seen else None


def running_command(text: bytes) -> bytes:
    """The last traced command, or a step's script of one line. Empty if other work followed it."""
    last = None
    for found in expression(_COMMAND).finditer(text):
        last = found
    if last is None or latest_activity(text[last.end() :].rpartition(b"##[endgroup]")[2]):
        return b""
    if not last[1].startswith(b"##"):
        return bytes(last[2])
    # Actions echoes a script's lines, and then its settings.
    settings = text[last.end() :].split(b"\n", 3)[1:3]
    return bytes(last[2]) if any(b"shell: " in line or line.endswith(b"with:") for line in settings) else b""


def runs_own_program(text: bytes) -> bool:
    """Whether the last traced command runs a program of the project's, and not a helper of its CI."""
    found = expression(_OWN_PROGRAM).match(running_command(text))
    return bool(found) and not contains(_HELPER, found[0])
