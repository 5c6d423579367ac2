"""The issue about one root cause of a red branch."""

from gpulane.model.history import Breakage
from gpulane.model.phrases import rest
from gpulane.report.formats.history import short
from gpulane.util.escape import code, code_block, command_lines, one_line, words

_MOST_TESTS = 20


def issue_title(breakage: Breakage, branch: str) -> str:
    # GitHub makes no mention or link of what a title says.
    return one_line(f"{branch} is red: {breakage.gist.summary}", 200)


def issue_body(breakage: Breakage, branch: str) -> str:
    """Nothing in it changes from run to run while the failure stays the same."""
    good = (
        f"Last good commit: {words(breakage.last_good)}" if breakage.last_good else "No good run is on record"
    )
    facts = [f"First bad commit: {words(breakage.first_bad)}", good]
    if breakage.targets:
        facts.append(f"Targets: {', '.join(map(code, breakage.targets[:_MOST_TESTS]))}")
    facts.append(f"Fingerprint: {code(breakage.fingerprint)}")
    blocks = [
        f"{code(branch)} fails with {code(breakage.gist.kind)}:",
        code_block([one_line(breakage.gist.summary, 500)]),
        "\n".join(f"- {fact}" for fact in facts),
    ]
    if breakage.tests:
        tests = [*map(code, breakage.tests[:_MOST_TESTS]), rest(breakage.tests, _MOST_TESTS)]
        blocks += ["Tests:", "\n".join(f"- {test}" for test in tests if test)]
    if breakage.gist.repro:
        blocks.append(code_block(command_lines(breakage.gist.repro), "sh"))
    return "\n\n".join([*blocks, "gpulane updates this issue, and closes it once the failure is gone."])


def closing_words(branch: str, commit: str) -> str:
    return f"**No longer blocks {code(branch)}, as of {words(short(commit))}.**"
