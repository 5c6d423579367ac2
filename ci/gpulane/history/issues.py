"""Keeps one GitHub issue for each root cause that keeps a branch red."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpulane.clients.github import issues
from gpulane.clients.github.client import Client
from gpulane.engines.detect import detect_engine, is_untrusted
from gpulane.history.analysis.baseline import Base, Lineage, trusted_runs
from gpulane.history.analysis.breakages import BranchState, branch_state
from gpulane.history.analysis.flakes import Flakes
from gpulane.history.analysis.suspects import find_suspects
from gpulane.history.context import load_checkout, wanted_branch
from gpulane.history.sources import UnreachableError, read_or_fail, warn, warnings_of
from gpulane.model.history import Breakage, HistoryPolicy
from gpulane.model.phrases import rest
from gpulane.report.formats.history import short
from gpulane.util.errors import InputError
from gpulane.util.escape import code, code_block, command_lines, one_line, words
from gpulane.util.retry import ServiceError

LABEL = "gpulane"
# One bad commit can fail in hundreds of ways.
MOST_OPEN = 10
_MOST_TESTS = 20


def sync_issues(location: str, repo: str, config: Path | None, given: str | None) -> str:
    engine = detect_engine().context().origin
    if (engine and engine.pull_request) or is_untrusted():
        return "No issue was touched: this may be a pull request's run.\n"
    client = Client.from_env(os.environ, repo)
    policy = load_checkout(config).policy
    branch = _branch(policy, given)
    history = read_or_fail(location, policy, branch)
    runs = trusted_runs(history.runs, policy).get(branch)
    if not runs:
        return f"No issue was touched: history holds no run of {one_line(branch)}.\n"
    base = Base(branch, runs, Lineage())
    state = branch_state(base, Flakes(runs, find_suspects(history.runs)))
    warnings = warnings_of(history, location)
    warn(warnings)
    try:
        # A record that could not be read may be the one that shows the failure.
        lines = list(_sync(client, base, state, may_close=not warnings))
    except ServiceError as error:
        raise UnreachableError(one_line(f"{error.summary}. {error.action or ''}", 1000)) from None
    return "".join(f"{line}\n" for line in lines or ["No issue needed a change."])


def _branch(policy: HistoryPolicy, given: str | None) -> str:
    branch = wanted_branch(policy, given)
    if branch is None:
        raise InputError("which branch the issues are about is not known; pass --branch")
    if not policy.trusts(branch):
        raise InputError(
            f"{branch} is not one of `branches` under [history], so it opens no issue; add it there"
        )
    return branch


def _sync(client: Client, base: Base, state: BranchState, *, may_close: bool) -> Iterator[str]:
    prefix, commit = f"{base.branch}:", base.line[0].summary.origin.commit
    own = {key: issue for key, issue in issues.own(client, LABEL).items() if key.startswith(prefix)}
    wanted = {prefix + breakage.fingerprint: breakage for breakage in state.breakages}
    still_open = {key for key, issue in own.items() if issue.state == "open"}
    for key in sorted(still_open - wanted.keys()):
        if may_close and key.removeprefix(prefix) not in state.unsettled:
            issue = own[key]
            said = f"**No longer blocks {code(base.branch)}, as of {words(short(commit))}.**"
            body = f"{said}\n\n{(issue.body or '').rpartition('<!--')[0]}"
            issues.update(client, issue, key, title=issue.title, body=body, state="closed")
            still_open.remove(key)
            yield f"Closed {issue.html_url}"
    for key, breakage in wanted.items():
        # GitHub makes no mention or link of what a title says.
        title = one_line(f"{base.branch} is red: {breakage.gist.summary}", 200)
        body = _body(breakage, base.branch)
        if key not in still_open and len(still_open) >= MOST_OPEN:
            yield f"No issue for {one_line(breakage.fingerprint)}: {MOST_OPEN} are open already"
            continue
        if key not in own:
            yield f"Opened {issues.create(client, key, title=title, body=body, label=LABEL).html_url}"
        elif issues.update(client, own[key], key, title=title, body=body, state="open") is not own[key]:
            yield f"{'Updated' if key in still_open else 'Reopened'} {own[key].html_url}"
        still_open.add(key)


def _body(breakage: Breakage, branch: str) -> str:
    """Writes an issue's text, which does not change from run to run while the failure stays the same."""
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
