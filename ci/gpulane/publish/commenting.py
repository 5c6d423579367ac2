"""Keeps one comment on a pull request, holding the newest result.

GitHub has no conditional write, so each write directly follows a read, and so does each retry.
"""

import hmac

from gpulane.clients.github import pulls
from gpulane.clients.github.client import Client
from gpulane.model.github import Comment, Pull
from gpulane.model.publishing import Stamp
from gpulane.publish import ordering
from gpulane.publish.outcome import PublishStep

SUPERSEDED = PublishStep("skipped", "a newer result has been published")

_ROUNDS = 3


class Commenter:
    def __init__(self, client: Client, pull: Pull, name: str) -> None:
        self._client, self._pull, self._name = client, pull, name
        self._learnt: str | None = None  # the token's account, from a comment that it has written

    def keep(self, text: str, stamp: Stamp, standing: ordering.Standing) -> PublishStep:
        created = None
        for _ in range(_ROUNDS):
            marked = self._marked()
            own = self._own(marked)
            if not self._may_replace(own, stamp, standing):
                if created and len(own) > 1:  # it was not yet known that the earlier one is ours
                    pulls.delete_comment(self._client, own[-1])
                unknown = f"GitHub does not know commit {stamp.commit[:7]}; name one with --commit"
                return PublishStep("skipped", unknown) if standing == "unplaced" else SUPERSEDED
            body = self._body(text, stamp)
            step, now = self._edit(own, body) if own else self._create(body, marked)
            if not own and self._learn_account(now):
                created = step  # once more, to seal it
            elif self._stamp_of(now.body) == stamp:
                return created if created and len(own) == 1 else step
        return PublishStep("failed", "other runs keep changing the comment")

    def _marked(self) -> list[Comment]:
        return [one for one in pulls.comments(self._client, self._pull.number) if self._stamp_of(one.body)]

    def _own(self, marked: list[Comment]) -> list[Comment]:
        """Picks gpulane's own comments. Anyone can copy a stamp, and the token could edit their comment."""
        if self._client.told_login is None and self._learnt is None:
            self._learnt = next((one.author for one in marked if self._seal(one.author) in one.body), None)
        login = self._client.login if self._learnt is None else self._learnt
        return [one for one in marked if one.author == login]

    def _learn_account(self, created: Comment) -> bool:
        if self._client.told_login or self._learnt is not None or created.author == self._client.login:
            return False
        self._learnt = created.author
        return True

    def _seal(self, author: str) -> str:
        """Signs a comment, for a GitHub that will not name the token's account. Another's copy is void."""
        place = f"{self._client.repo.lower()} {self._pull.number} {author}"
        digest = hmac.digest(self._client.token.encode(), place.encode(), "sha256")
        return f"<!-- gpulane seal={digest.hex()[:16]} -->"

    def _body(self, text: str, stamp: Stamp) -> str:
        sealed = text if self._learnt is None else f"{text}\n{self._seal(self._learnt)}"
        return ordering.stamped(sealed, self._name, stamp)

    def _stamp_of(self, body: str) -> Stamp | None:
        return ordering.read_stamp(body, self._name)

    def _may_replace(self, own: list[Comment], stamp: Stamp, standing: ordering.Standing) -> bool:
        stamps = [old for comment in own if (old := self._stamp_of(comment.body))]
        head = self._pull.head.sha
        if any(old.commit != stamp.commit for old in stamps):
            # That commit may have been pushed since the pull request was read.
            head = (pulls.get_pull(self._client, self._pull.number) or self._pull).head.sha
        if standing == "head" and head != stamp.commit:
            standing = "older"
        return all(ordering.may_replace(old, stamp, standing, head) for old in stamps)

    def _create(self, body: str, earlier: list[Comment]) -> tuple[PublishStep, Comment]:
        def arrived() -> Comment | None:
            marked = self._marked()
            found = self._own(marked)
            if not found and self._client.told_login is None:
                found = [one for one in marked if one.body == body and one not in earlier]
            return next(iter(found), None)

        created = pulls.create_comment(self._client, self._pull.number, body, arrived)
        return PublishStep("created", self._where(created)), created

    def _where(self, comment: Comment) -> str:
        return comment.html_url or f"on pull request {self._pull.number}"

    def _edit(self, own: list[Comment], body: str) -> tuple[PublishStep, Comment]:
        first, *doubles = own  # left by publishers that ran at the same moment
        now = first if first.body == body else pulls.edit_comment(self._client, first, body)
        for double in doubles:
            pulls.delete_comment(self._client, double)
        return PublishStep("unchanged" if now is first else "updated", self._where(first)), now
