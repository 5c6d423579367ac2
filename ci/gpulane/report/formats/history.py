"""Words what history and the quarantine file add to a report."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpulane.model.history import (
    Attribution,
    EnvironmentChange,
    FlakyTest,
    Group,
    LostTests,
    Reason,
    Suspect,
    TestHistory,
)
from gpulane.model.phrases import listing, plural
from gpulane.model.quarantine import QUARANTINE_FILE, Entry, KnownFailure

QUARANTINED_OTHERWISE = "The test is quarantined, but for another failure than this."
QUARANTINED_BUT_NOT_LOADED = "Quarantine does not excuse a file that cannot load."
QUARANTINED_BUT_SHARED = "The test is quarantined, but this failure arose in a fixture that tests share."
QUARANTINED_BUT_OUTSIDE = "The file's tests are quarantined, but this failure arose outside them."
EDITS_QUARANTINE = f"This change edits {QUARANTINE_FILE}, which excuses some of its failures."
NO_RUN_YET = "History holds no run yet."
MAY_HAVE_STOPPED = (
    "It blocks, since the command failed and may have stopped before its other tests: "
    "make it keep going, and exit 0 once it has run them all."
)

_LABELS_LINE = re.compile(r"(?:\A|\n)gpulane labels: [a-z, -]+\Z")
_MOST_NAMED = 3
_MOST_CHANGES = 6

_SENTENCES: dict[Reason, str] = {
    "passed": "It passed on {base} at {commit}.",
    "skipped": "It was skipped on {base} at {commit}.",
    "not-there": "It did not run on {base} at {commit}.",
    "fails-alike": "It fails in the same way on {base} at {commit}.",
    "fails-otherwise": "It fails on {base} at {commit} too, but in another way.",
    "no-such-fault": "This did not happen on {base} at {commit}.",
    "unclear": "Its result on {base} at {commit} does not show whether this is new.",
    "flaky-but-persistent": "It is flaky on {base} ({rate}), but this run did not show it to be.",
    "passed-on-retry": "It is flaky on {base} too: {rate}.",
}


def short(commit: str | None) -> str:
    return (commit or "")[:10]


def with_labels(output: str, labels: Sequence[str]) -> str:
    """Appends the labels to a test's output, since JUnit has no findings to carry them."""
    return "\n".join(filter(None, (without_labels(output), f"gpulane labels: {', '.join(labels)}")))


def without_labels(output: str) -> str:
    return _LABELS_LINE.sub("", output)


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def describe_history(test: TestHistory, base: str, flake: FlakyTest | None) -> str:
    if test.reason == "passed-on-retry" and flake is None:
        return f"It has not been flaky on {base} lately." if test.recent else ""
    rate = (
        f"it failed in {flake.failures} of {plural(flake.runs, 'run')}, {percent(flake.rate)}"
        if flake
        else ""
    )
    facts = {
        "base": base,
        "commit": short(test.baseline),
        "rate": rate,
    }
    return " ".join(
        filter(
            None,
            (_SENTENCES.get(test.reason, "").format(**facts), _failure_range(test.first_bad, test.last_good)),
        )
    )


def _failure_range(first_bad: str | None, last_good: str | None) -> str:
    if not first_bad:
        return ""
    if not last_good:
        return f"It has failed since {short(first_bad)}, the earliest run on record."
    return f"First bad commit: {short(first_bad)}; last good: {short(last_good)}."


def machine(suspect: Suspect) -> str:
    return f"GPU {suspect.gpu} of {suspect.node}" if suspect.gpu else f"node {suspect.node}"


def on_suspect(suspect: Suspect) -> str:
    return f"It failed on {machine(suspect)}, which is suspect: try it on another."


def place(group: Group) -> str:
    """Names a suite and target, with a leading space. Empty for JUnit that names neither."""
    target, suite = group
    return (f" in suite {suite}" if suite else "") + (f" on {target}" if target else "")


def no_baseline(why: str) -> str:
    return f"No baseline: {why}. Failures are not labelled `new` or `on-base`."


def baseline_notes(
    attribution: Attribution, *, missing: Sequence[Group], behind: int, placed: bool
) -> list[str]:
    commits = list(dict.fromkeys(short(baseline.commit) for baseline in attribution.baselines))
    note = f"Compared with {attribution.base} at {listing(commits, _MOST_NAMED)}"
    if not placed:
        note += ", its latest run: git cannot show the merge-base here, so fetch the checkout's history"
    elif behind:
        note += f", {'up to ' if len(commits) > 1 else ''}{plural(behind, 'commit')} before the merge-base"
    places = [place(group).strip() or "for the JUnit files" for group in missing]
    return [f"{note}.", *([f"No baseline {listing(places, _MOST_NAMED)}."] if places else [])]


def losses(count: int, lost: LostTests, base: str) -> str:
    fate = " or ".join(word for word, tests in (("skipped", lost.skipped), ("gone", lost.gone)) if tests)
    verb = "is" if count == 1 else "are"
    return (
        f"{plural(count, 'test')} that passed on {base} {verb} now {fate}{place((lost.target, lost.suite))}"
    )


def losses_advice(limit: int) -> str:
    return (
        "Look for an extension that was not built, a missing package or a changed skip condition. If it is "
        f"meant, list them in {QUARANTINE_FILE}, or raise `max_lost_tests` ({limit}) under [history]."
    )


def notes(attribution: Attribution) -> Iterator[str]:
    for lost in attribution.lost_tests:
        tests = (*lost.skipped, *lost.gone)
        named = listing([f"`{test}`" for test in tests[: _MOST_NAMED + 1]], _MOST_NAMED + 1)
        more = ", ..." if len(tests) > _MOST_NAMED + 1 else "."
        yield f"{losses(len(tests), lost, attribution.base or '')}: {named}{more}"
    by_target = defaultdict(list)
    for change in attribution.versions:
        by_target[change.target, change.since].append(_change(change))
    for (target, since), changes in by_target.items():
        yield f"Changed{place((target, ''))} since {short(since)}: {listing(changes, _MOST_CHANGES)}."
    for suspect in attribution.suspects:
        yield (
            f"Suspect machine: {machine(suspect)}. In {plural(suspect.runs, 'run')}, "
            "tests failed on it that pass elsewhere."
        )


def _change(change: EnvironmentChange) -> str:
    before, after = _version(change.before), _version(change.after)
    if before and after:
        return f"{change.name} `{before}` -> `{after}`"
    return f"{change.name} `{after}` added" if after else f"{change.name} `{before}` removed"


def _version(text: str | None) -> str:
    """Shortens an image to the start of its digest, and leaves other versions as they are."""
    return ", ".join(part.partition("@")[2][:19] or part for part in (text or "").split(", "))


def quarantined(entry: Entry) -> str:
    return f"Quarantined until {entry.expires}: {entry.reason.rstrip('.')}{_link(entry.link)}."


def quarantined_but_fatal(fingerprint: str) -> str:
    return f"The test is quarantined, but a fatal error needs an entry with its fingerprint, {fingerprint}."


def expired(entry: Entry) -> str:
    return f"Its quarantine ended on {entry.expires}{_link(entry.link)}."


def known_failure(known: KnownFailure) -> str:
    reason = f": {known.reason.rstrip('.')}" if known.reason else ""
    return f"This is a known failure{reason}{_link(known.link)}."


def quarantine_notes(over: Sequence[Entry], recovered: Sequence[Entry]) -> Iterator[str]:
    if over:
        yield f"Expired in {QUARANTINE_FILE}, so failures block again: {_entries(over)}."
    if recovered:
        yield f"Recovered, and may leave {QUARANTINE_FILE}: {_entries(recovered)}."


def _entries(entries: Sequence[Entry]) -> str:
    return listing([f"`{entry.test}`" for entry in entries], 5)


def _link(link: str) -> str:
    return f" (`{link}`)" if link else ""
