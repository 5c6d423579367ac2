"""Says what did not run: suites that were skipped whole, skips by reason, and files with no test."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gpulane.model.findings import Evidence, Finding
from gpulane.model.phrases import listing, plural
from gpulane.model.report import Case
from gpulane.model.root_causes import make_finding
from gpulane.model.skips import gpus_marked, gpus_wanted, was_run

MOST_REASONS = 8
MOST_FILES = 8  # in one note, since long notes are cut
_REASON_LENGTH = 200


def nothing_ran(cases: Iterable[Case]) -> bool:
    return all(case.outcome == "skipped" and not was_run(case.reason) for case in cases)


def all_skipped(cases: Sequence[Case], where: str) -> Finding:
    return make_finding(
        "unknown",
        None,
        f"Every test was skipped{where}",
        evidence=[
            Evidence("", 0, f"{count:,} skipped: {why}") for why, count in _reasons(cases).most_common()
        ],
        action="Look for an extension that was not built, or a missing package or GPU. If it is meant, set "
        "`allow_all_skipped = true` for the suite, or pass `--allow-all-skipped`.",
        key=f"all skipped{where}",
    )


def skip_notes(cases: Sequence[Case]) -> list[str]:
    reasons = _reasons(cases)
    shown = reasons.most_common(MOST_REASONS)
    notes = [f"{count:,} skipped: {why}" for why, count in shown]
    if others := len(reasons) - len(shown):
        count = reasons.total() - sum(count for _, count in shown)
        notes.append(f"{count:,} skipped for {plural(others, 'other reason')}; junit.xml has each.")
    wanting = {why: gpus for why in reasons if (gpus := gpus_wanted(why))}
    if wanting:
        tests = plural(sum(reasons[why] for why in wanting), "test")
        most = max(wanting.values())
        notes.insert(0, f"{tests} skipped for want of GPUs. To run them, set `gpus` to {most} or more.")
    return notes


def empty_file_notes(files: Iterable[str]) -> list[str]:
    names = [f"`{file}`" for file in sorted(files)]
    groups = (names[start : start + MOST_FILES] for start in range(0, len(names), MOST_FILES))
    return [f"pytest found no test in {listing(group, MOST_FILES)}." for group in groups]


def _reasons(cases: Iterable[Case]) -> Counter[str]:
    exact = Counter(case.reason for case in cases if case.outcome == "skipped")
    reasons: Counter[str] = Counter()
    for reason, count in sorted(exact.items()):
        if not (was_run(reason) or gpus_marked(reason)):
            reasons[" ".join(reason.split())[:_REASON_LENGTH] or "no reason given"] += count
    return reasons
