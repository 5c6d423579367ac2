"""Reads pull requests, and reads and writes their comments."""

from collections.abc import Callable
from urllib.parse import quote

from gpulane.clients.github.client import Client, Refused, ignoring
from gpulane.model.github import Comment, Commit, Pull, WorkflowRun
from gpulane.util.data import Data


class ChangedFile(Data, frozen=True):
    filename: str


def get_pull(client: Client, number: int) -> Pull | None:
    return client.find(f"pulls/{number}", Pull)


def get_commit(client: Client, sha: str) -> Commit | None:
    """Fetches a commit. Returns None also if the token may not read the repository's contents."""
    try:
        return client.find(f"git/commits/{sha}", Commit)
    except Refused:
        return None


def pull_of_run(client: Client, run: WorkflowRun) -> Pull | None:
    """Finds the open pull request whose head the run tested. The event omits a fork's, and lists others."""
    if not (run.event.startswith("pull_request") and run.head_repository and run.head_branch):
        return None
    # Anyone can push the same commit to a branch of their own, so the commit alone is not enough.
    head = f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
    found = [
        pull for pull in client.pages("pulls", Pull, state="open", head=head) if pull.head.sha == run.head_sha
    ]
    # One branch may be offered to several bases. A run bears its pull request's title.
    return max(found, key=lambda pull: pull.title == run.display_title, default=None)


def changed_files(client: Client, number: int) -> tuple[str, ...]:
    return tuple(file.filename for file in client.pages(f"pulls/{number}/files", ChangedFile))


def comments(client: Client, number: int) -> list[Comment]:
    """Lists a pull request's comments, oldest first."""
    return list(client.pages(f"issues/{number}/comments", Comment))


def create_comment(client: Client, number: int, body: str, arrived: Callable[[], Comment | None]) -> Comment:
    return client.write_once("POST", f"issues/{number}/comments", {"body": body}, Comment, arrived)


def edit_comment(client: Client, comment: Comment, body: str) -> Comment:
    """Edits a comment, and returns what it says now. A retry keeps an edit made while it waited."""
    path = f"issues/comments/{comment.id}"

    def changed() -> Comment | None:
        now = client.get(path, Comment)
        return now if now.body != comment.body else None

    return client.write_once("PATCH", path, {"body": body}, Comment, changed)


def delete_comment(client: Client, comment: Comment) -> None:
    with ignoring(404):
        client.write("DELETE", f"issues/comments/{comment.id}", None, object)


class _Access(Data, frozen=True):
    permission: str


def may_write(client: Client, login: str) -> bool:
    """Tells whether a user has write access. GitHub reports the role "maintain" as "write"."""
    access = client.find(f"collaborators/{quote(login, safe='')}/permission", _Access)
    return access is not None and access.permission in ("admin", "write")
