"""Makes quarantine entries from PyTorch's list of disabled tests."""

import json
import re
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from gpulane.model.quarantine import Entry
from gpulane.util.errors import InputError

_PYTORCH_NAME = re.compile(r"(\S+) \(__main__\.(\w+)\)")
_PYTORCH_FORMAT = 'expected PyTorch\'s {"test_a (__main__.TestB)": ["URL", ["rocm"]]}'


class Imported(NamedTuple):
    entries: list[Entry]
    left_out: int  # disabled only on platforms that were not asked for


def from_pytorch(text: str, source: str, platforms: Iterable[str], expires: date) -> Imported:
    """Makes entries of the tests disabled everywhere, on Linux, on ROCm (AMD targets) or on `platforms`."""
    everywhere = {"linux", *(platform.lower() for platform in platforms)}
    entries = []
    disabled = _disabled_tests(text, source)
    for name, link, disabled_on in disabled:
        applies_to_all = not disabled_on or not everywhere.isdisjoint(disabled_on)
        if applies_to_all or "rocm" in disabled_on:
            where = f" on {', '.join(disabled_on)}" if disabled_on else ""
            reason = f"Disabled in PyTorch{where}"
            targets = () if applies_to_all else ("amd",)
            entries.append(
                Entry(test=name, any_dtype=True, targets=targets, reason=reason, link=link, expires=expires)
            )
    return Imported(entries, len(disabled) - len(entries))


def _disabled_tests(text: str, source: str) -> list[tuple[str, str, list[str]]]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not valid JSON ({error}); {_PYTORCH_FORMAT}") from None
    if not isinstance(document, dict):
        raise InputError(f"{source}: {_PYTORCH_FORMAT}")
    tests = []
    for name, fields in document.items():
        match = _PYTORCH_NAME.fullmatch(name.strip())
        # The published file has the number first, and the copy in a checkout does not.
        link, platforms = fields[-2:] if isinstance(fields, list) and len(fields) in (2, 3) else (None, None)
        if not match or not isinstance(link, str) or not isinstance(platforms, list):
            raise InputError(f"{source}: cannot read the entry {name[:200]!r}; {_PYTORCH_FORMAT}")
        link = link if re.fullmatch(r"https?://\S+", link) else ""
        # As in PyTorch, TestB also stands for the classes made from it, such as TestBCUDA.
        tests.append((f"*::{match[2]}*::{match[1]}", link, [str(one).strip().lower() for one in platforms]))
    return tests
