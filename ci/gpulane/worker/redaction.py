"""Hides the values of secret variables. Only the worker knows them all, since it runs beside the tests."""

import json
import re
from collections.abc import Iterator, Mapping

from .frames import start_of_partial

SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|_PSW|(^|_)(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.IGNORECASE
)
NAMED_SECRETS = "GPULANE_SECRETS"  # more variables to hide, separated by commas
SHORTEST_GUESSED = 8  # also of a part of a secret: hiding "1" or "true" would garble every log
HIDDEN = b"***"
CUT = b"..."


class Redactor:
    def __init__(self, environment: Mapping[str, str]) -> None:
        named = environment.get(NAMED_SECRETS, "").replace(",", " ").split()
        spellings = {
            spelling.encode(errors="surrogateescape")
            for name, value in environment.items()
            if name in named or (SECRET_NAME.search(name) and len(value) >= SHORTEST_GUESSED)
            for spelling in _spellings(value.strip())
        }
        self._secrets = sorted(filter(None, spellings), key=len, reverse=True)
        self._held = b""

    def _hide(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, HIDDEN)
        if self._secrets and CUT in data:
            for secret in self._secrets:
                data = _hide_before_cuts(data, secret)
                if secret[-SHORTEST_GUESSED:] in data:
                    data = _hide_before_cuts(data[::-1], secret[::-1])[::-1]
        return data

    def text(self, text: str) -> str:
        return self._hide(text.encode(errors="backslashreplace")).decode(errors="replace")

    def feed(self, chunk: bytes) -> bytes:
        """Masks a chunk, and holds back a tail that the next chunk might complete to a secret."""
        data = self._hide(self._held + chunk)
        end = min((start_of_partial(data, secret) for secret in self._secrets), default=len(data))
        self._held = data[end:]
        return data[:end]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _spellings(value: str) -> Iterator[str]:
    """Yields a secret as it is and as Python and JSON quote it; each line too, since tracebacks indent."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_GUESSED]
    for text in (value, *lines):
        yield from (text, repr(text)[1:-1], json.dumps(text)[1:-1])


def _hide_before_cuts(data: bytes, secret: bytes) -> bytes:
    """Masks the head of a secret that pytest shortened to its head, "..." and its tail."""
    if secret[:SHORTEST_GUESSED] not in data:
        return data
    *parts, last = data.split(CUT)
    for index, part in enumerate(parts):
        start = start_of_partial(part, secret)
        if len(part) - start >= SHORTEST_GUESSED:
            parts[index] = part[:start] + HIDDEN
    return CUT.join([*parts, last])
