"""Keeps one issue for each key. A hidden last line holds the key."""

import re
from typing import Literal

from gpulane.clients.github.client import Client
from gpulane.model.github import Issue

_MARKER = re.compile(r"<!-- gpulane-issue (\S+) -->\s*\Z")


def own(client: Client, label: str) -> dict[str, Issue]:
    """Returns the token's own issues, open and closed, by key. Anyone else could copy a marker."""
    found = {}
    for issue in client.pages("issues", Issue, labels=label, state="all"):
        marker = _MARKER.search(issue.body or "")
        if marker and issue.user and issue.user.login == client.login:
            found[marker[1]] = issue  # the oldest comes last, and stays
    return found


def create(client: Client, key: str, *, title: str, body: str, label: str) -> Issue:
    fields = {"title": title, "body": _marked(body, key), "labels": [label]}
    return client.write_once("POST", "issues", fields, Issue, lambda: own(client, label).get(key))


def update(
    client: Client, issue: Issue, key: str, *, title: str, body: str, state: Literal["open", "closed"]
) -> Issue:
    fields = {"title": title, "body": _marked(body, key), "state": state}
    if fields == {"title": issue.title, "body": issue.body, "state": issue.state}:
        return issue
    return client.write("PATCH", f"issues/{issue.number}", fields, Issue)


def _marked(body: str, key: str) -> str:
    return f"{body.rstrip()}\n\n<!-- gpulane-issue {key} -->"
