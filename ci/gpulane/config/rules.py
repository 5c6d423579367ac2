"""The `[rule.NAME]` tables of gpulane.toml."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec
import re2
from pydantic import field_validator, model_validator

from gpulane.config.tables import OneOrMore, Table, Text
from gpulane.model.findings import CAUSES
from gpulane.model.rules import Rule, RuleVerdict


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(
            f"not an RE2 expression ({reason}); RE2 has no look-around or back-references"
        ) from None


class RuleTable(Table):
    """What a line of a log means."""

    pattern: str
    """An RE2 expression. It is searched for in each line, without the timestamp, colours, indentation and
    prefixes such as `[rank3]:`."""
    unless: str | None = None
    """An RE2 expression. A line that also matches it is left to other rules."""
    verdict: RuleVerdict
    """The verdict that the line gives."""
    cause: str | None = None
    """One of the verdict's causes. `infra`, `test` and `build` need it."""
    action: Text | None = None
    """What to do, and who should do it. Default: the cause's."""
    retryable: bool | None = None
    """Whether a retry can help. Default: the cause's."""
    examples: OneOrMore[str] = []
    """Lines that the rule must match. They are checked whenever the config is read."""
    counterexamples: OneOrMore[str] = []
    """Lines that it must not match."""

    @field_validator("pattern", "unless")
    @classmethod
    def _is_selective(cls, pattern: str | None) -> str | None:
        if pattern is not None and _compile(pattern).search(""):
            raise ValueError("matches an empty line; give it some text to look for")
        return pattern

    @model_validator(mode="after")
    def _cause_fits_verdict(self) -> Self:
        causes = next((causes for verdict, causes in CAUSES.items() if verdict == self.verdict), ())
        if causes and self.cause not in causes:
            raise ValueError(f"verdict {self.verdict!r} needs a cause, one of: {', '.join(causes)}")
        if not causes and self.cause is not None:
            raise ValueError(f"verdict {self.verdict!r} has no causes; remove `cause`")
        return self

    @model_validator(mode="after")
    def _examples_hold(self) -> Self:
        for line in self.examples:
            if not self._matches(line):
                raise ValueError(f"the rule does not match its example {line!r}; mend one of them")
        for line in self.counterexamples:
            if self._matches(line):
                raise ValueError(f"the rule matches its counterexample {line!r}; narrow it, or add `unless`")
        return self

    def _matches(self, line: str) -> bool:
        if self.unless and _compile(self.unless).search(line.strip()):
            return False
        return bool(_compile(self.pattern).search(line.strip()))


def to_rules(tables: Mapping[str, RuleTable]) -> tuple[Rule, ...]:
    return tuple(msgspec.convert({"name": name, **dict(table)}, Rule) for name, table in tables.items())
