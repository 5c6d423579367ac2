"""The pytest plugin that reports what text cannot show: who raised an error, and its peer."""

import contextlib
import dis
import re
import socket
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

import pytest

from .folders import ROOT
from .frames import FrameWriter
from .machine import project_packages
from .output import KIBIBYTE, shortened

LIBRARY = re.compile(r"^.*/(?:site|dist)-packages/([^/]+)|/lib(?:64)?/python3[^/]*/|^<frozen ")
HOST = re.compile(r"[\w.:-]{1,253}")
MOST_FRAMES, MOST_PEERS, MOST_LINKS = 40, 8, 20


class Witness:
    def __init__(self, frames: FrameWriter) -> None:
        self._frames, self._root = frames, ROOT

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo:
            with contextlib.suppress(Exception):  # a test's objects and mocks may do anything when read
                chain = list(_chain(call.excinfo.value))
                facts = {"peers": _peers(chain), "outside_errors": self._outside_errors(chain)}
                self._frames.send("origin", facts=facts)

    def _outside_errors(self, chain: list[BaseException]) -> str | None:
        if not self._is_own(chain[0]):
            return None
        outside = [error for error in reversed(chain) if not self._is_own(error)]
        lines = (line for error in outside for line in traceback.format_exception_only(type(error), error))
        return shortened("".join(lines), 2 * KIBIBYTE, KIBIBYTE)

    def _is_own(self, error: BaseException) -> bool:
        """Whether a `raise` in the project made this error. A failed system call in its code is no such."""
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        if last is None:
            return False
        code = last.tb_frame.f_code
        if code.co_filename.endswith("/unittest/mock.py"):
            return True
        if (library := LIBRARY.search(code.co_filename)) and library[1] not in project_packages(self._root):
            return False
        return dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(MOST_LINKS):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _peers(chain: list[BaseException]) -> list[str]:
    hosts: list[object] = []
    for error in chain:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-MOST_FRAMES:]
        hosts += (host for frame in frames for host in _hosts_in(frame, innermost=frame is frames[-1]))
    names = (host for host in hosts if isinstance(host, str) and HOST.fullmatch(host))
    return list(dict.fromkeys(names))[:MOST_PEERS]


def _hosts_in(frame: FrameType, *, innermost: bool) -> Iterator[object]:
    """Yields the hosts that a call names, in the variables that Python's network libraries keep them in."""
    if not (innermost or LIBRARY.search(frame.f_code.co_filename)):
        return
    for name, value in list(frame.f_locals.items()):
        with contextlib.suppress(Exception):
            if isinstance(value, socket.socket):
                yield value.getpeername()[0] if value.family != socket.AF_UNIX else "localhost"
            elif name in ("address", "addr", "sa") and isinstance(value, tuple):
                yield value[0]
            elif name == "host":
                yield urlsplit(f"//{value}").hostname if isinstance(value, str) else None
            elif name in ("url", "fullurl"):
                yield urlsplit(str(value)).hostname
            elif name in ("self", "req", "request") and type(value).__module__.startswith(_CLIENTS):
                url = getattr(value, "full_url", None) or getattr(value, "url", None)
                yield urlsplit(str(url)).hostname if url else getattr(value, "host", None)


_CLIENTS = ("http.", "urllib", "requests.", "httpx", "aiohttp.", "botocore.")
