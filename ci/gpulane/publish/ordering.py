"""Decides which commit a report is about, and whether it is newer than what the comment says."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from gpulane.clients.github import pulls
from gpulane.clients.github.client import Client
from gpulane.model.publishing import Stamp
from gpulane.publish.destination import Destination
from gpulane.util.git import ancestors, commit_parents

_STAMP = r"\n<!-- gpulane name={} commit=([0-9a-f]*) series=(\w*) run=(\d{{1,18}})\.(\d{{1,18}}) -->\s*\Z"
_MOST_ANCESTORS = 5000

# "unplaced": neither GitHub nor the checkout tells how the commit stands to the pull request.
Standing = Literal["head", "older", "unplaced"]


class Tested(NamedTuple):
    commit: str | None
    standing: Standing


def claimed_commit(destination: Destination, reported: str | None) -> str | None:
    if destination.commit:
        return destination.commit
    if reported in (None, destination.built):
        return destination.head or destination.built
    return reported


def place_commit(client: Client, destination: Destination, reported: str | None, head: str | None) -> Tested:
    """Places the tested commit in the pull request. A merge of its head with the base counts as the head."""
    commit = claimed_commit(destination, reported)
    if head is None:
        return Tested(commit, "head")
    if commit is None or head.startswith(commit):
        return Tested(head, "head")
    if commit == destination.head or destination.run:
        return Tested(commit, "older")
    known = pulls.get_commit(client, commit)
    parents = [parent.sha for parent in known.parents] if known else commit_parents(Path.cwd(), commit)
    if len(parents) > 1 and head in parents:
        return Tested(head, "head")
    if known or _comes_before(commit, head):
        return Tested(commit, "older")
    # Jenkins merges the base into the pull request, whose commit is therefore the first parent.
    if len(parents) > 1 and (pulls.get_commit(client, parents[0]) or _comes_before(parents[0], head)):
        return Tested(parents[0], "older")
    return Tested(commit, "unplaced")


def may_replace(old: Stamp, new: Stamp, standing: Standing, head: str) -> bool:
    if standing == "head" and old.commit != head:
        return True
    if new.series and old.series == new.series and (old.run, old.attempt) > (new.run, new.attempt):
        return False
    if old.commit == new.commit or old.commit == head:
        return old.commit == new.commit
    if standing == "unplaced":
        return not _comes_before(new.commit, old.commit)
    return _comes_before(old.commit, new.commit)


def _comes_before(earlier: str, later: str) -> bool:
    """Tells whether `earlier` is an ancestor of `later`, as far as the checkout shows."""
    before = ancestors(Path.cwd(), later, _MOST_ANCESTORS)[0][1:]
    return bool(earlier) and any(commit.startswith(earlier) for commit in before)


def stamped(comment: str, name: str, stamp: Stamp) -> str:
    fields = f"name={name} commit={stamp.commit} series={stamp.series} run={stamp.run}.{stamp.attempt}"
    return f"{comment}\n<!-- gpulane {fields} -->"


def read_stamp(comment: str, name: str) -> Stamp | None:
    """Reads a comment's stamp. Only the last line counts, which no text from a log can be."""
    found = re.search(_STAMP.format(re.escape(name)), comment[-500:])
    return (
        Stamp(commit=found[1], series=found[2], run=int(found[3]), attempt=int(found[4])) if found else None
    )
