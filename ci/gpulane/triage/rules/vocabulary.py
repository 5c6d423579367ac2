"""Classifies a line that no rule knows by its words: a subject, and what is wrong with it."""

import re
from functools import cache
from typing import Literal

import msgspec

from gpulane.model.rules import Rule
from gpulane.triage.rules.library import tables
from gpulane.triage.rules.patterns import says
from gpulane.util.data import Data

# A line with these words is about the code's own checks or servers, whatever outage it seems to describe.
_TEST_CODE_WORDS = (
    r"\bexpect|assert|\bshould\b|\bwant\b|mock|\b(?:fake|dummy|simulated|injected) |\btest_|_test\b|::test"
    r"|\btest\w*\.test|localhost|127\.0\.0\.\d|0\.0\.0\.0|\[::1?\]|testserver|\.(?:invalid|test)\b"
)
# A tool caught a mistake in its own code or a library's, and gave it as the reason. The last is a KeyError.
_CAUGHT_MISTAKE = r"unexpected keyword argument|has no attribute|cannot import name| - '[a-z\d]+_\w+'$"
# These name a condition without stating it: `--dirty`, `timeout=10`.
_SETTINGS = re.compile(r"(?i)(?:^|\s)--\w\S*|timeout\w*[=:] ?\d|ca-certificates")
# A repository or file can have any name. Only a registry's path says what the server is.
_URL_PATH = re.compile(r"(https?://[^\s/]+/(?:v2/)?)\S*")


class Family(Data, frozen=True, kw_only=True):
    name: str
    verdict: Literal["infra", "test", "build"]
    cause: str
    subject: str
    condition: str
    unless: str | None = None
    anchor: str | None = None  # what an exception must name as well
    effects: str | None = None  # what fails in turn, after an outage with this cause
    tags: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    counterexamples: tuple[str, ...] = ()

    def fits(self, text: str, context: str = "") -> bool:
        """Whether a line is of this family. The lines in `context` may name the subject for it."""
        plain = _URL_PATH.sub(r"\1", text)
        if not (
            says(self.condition, _SETTINGS.sub(" ", plain)) and says(self.subject, f"{plain}\n{context}")
        ):
            return False
        if self.verdict == "infra" and says(f"{_TEST_CODE_WORDS}|{_CAUGHT_MISTAKE}", f"{text}\n{context}"):
            return False
        return not (self.unless and says(self.unless, f"{text}\n{context}"))

    @property
    def rule(self) -> Rule:
        return Rule(
            name=self.name, pattern="", verdict=self.verdict, cause=self.cause, role="symptom", tags=self.tags
        )


@cache
def families() -> tuple[Family, ...]:
    found = tables("vocabulary").items()
    return tuple(msgspec.convert({**table, "name": name}, Family) for name, table in found)


def family_of(text: str) -> Family | None:
    return next((family for family in families() if family.fits(text)), None)


def outage_in(text: str, context: str = "") -> Family | None:
    outages = (family for family in families() if family.verdict == "infra")
    return next((family for family in outages if family.fits(text, context)), None)


def follows_from(cause: str | None, text: str) -> bool:
    """Whether a message says only that something failed which an outage with this cause breaks."""
    effects = next((family.effects for family in families() if family.cause == cause), None)
    failed = r"fail|unable|can(?:no|')t|could ?n[o']t|\berror\b|\bno\b|\bnot\b|unavailable|requires|gave up"
    return bool(effects and says(effects, text) and says(failed, text) and not says(_TEST_CODE_WORDS, text))
