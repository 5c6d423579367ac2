"""Keeps a side branch from being blamed for an old failure that it forked from.

A bisection takes every ancestor of a good commit for good. One that fails, and was fixed later, makes a
branch that starts there bad from its first commit.
"""

from gpulane.investigate.bisect.bisection import Narrowed, Next, Range, Runs, WrongEnd, passes_needed, settled


def decide(span: Range, runs: Runs, repeat: int | None) -> Next | Narrowed | WrongEnd:
    """Decides as `Range.decide` does, but blames a commit only if a parent was seen to pass."""
    decision = span.decide(runs, repeat)
    if not isinstance(decision, Narrowed):
        return decision
    passes = passes_needed(runs, repeat)
    unjudged = []
    for suspect in decision.suspects:
        marks = {parent: settled(runs.get(parent, ()), passes) for parent in span.parents[suspect]}
        if "good" in marks.values() or not marks.keys().isdisjoint(decision.suspects):
            continue
        if untried := [parent for parent, mark in marks.items() if mark is None]:
            return Next(untried[0])
        if "skip" not in marks.values() and suspect != span.bad:
            return decide(_without_branch(span, suspect), runs, repeat)
        unjudged += [parent for parent, mark in marks.items() if mark == "skip"]
    return Narrowed((*dict.fromkeys(unjudged), *decision.suspects))


def _without_branch(span: Range, first: str) -> Range:
    """Drops a branch from the range, up to where it merges with commits that may have the fix."""
    branch = {first}
    for commit in span.candidates[:-1]:
        if branch.issuperset(span.parents[commit]):
            branch.add(commit)
    return Range(span.good, {commit: own for commit, own in span.parents.items() if commit not in branch})
