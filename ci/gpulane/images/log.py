"""Logs the output of a build, whether of an image or of the project."""

import re
import sys
from collections import deque
from collections.abc import Sequence

from gpulane.model.attempts import Failure
from gpulane.results.attempts import AttemptWriter
from gpulane.util.escape import one_line
from gpulane.util.secrets import mask, stream_redactor

_LONGEST_LINE = 64 << 10
_EXCERPT_LINES = 2000
_EXCERPT_LINE_LENGTH = 2000
# A parallel build goes on long after its first error, which then falls out of the log's tail.
_FIRST_ERRORS = 20
_TOOL_ERROR = re.compile(r": (fatal )?error\b|undefined reference to|CMake Error")


class BuildLog:
    """Takes a command's output, hides secrets, and both keeps and shows it."""

    def __init__(self, writer: AttemptWriter) -> None:
        self._path = writer.logs / "output.log"
        self._name = self._path.relative_to(writer.out).as_posix()
        self._redactor = stream_redactor()
        self._pending = b""
        self._excerpt: deque[str] = deque()
        self._early_errors: list[str] = []

    def write(self, data: bytes) -> None:
        *lines, self._pending = (self._pending + self._redactor.feed(data)).split(b"\n")
        if len(self._pending) > _LONGEST_LINE:
            # A progress bar never ends its line.
            head, _, self._pending = self._pending.rpartition(b"\r")
            lines.append(head or self._pending)
            self._pending = self._pending if head else b""
        self._emit(lines)

    def flush(self) -> None:
        pending, self._pending = self._pending + self._redactor.flush(), b""
        self._emit(pending.removesuffix(b"\n").split(b"\n") if pending else [])

    def failure(self, message: str) -> Failure:
        self.flush()
        output = "\n".join([*self._early_errors, *self._excerpt])
        return Failure(kind="exit", message=mask(message), output=output, log=self._name)

    def _emit(self, raw_lines: Sequence[bytes]) -> None:
        lines = [line.decode(errors="replace").rstrip("\r") for line in raw_lines]
        self._excerpt.extend(line[:_EXCERPT_LINE_LENGTH] for line in lines)
        while len(self._excerpt) > _EXCERPT_LINES:
            dropped = self._excerpt.popleft()
            if len(self._early_errors) < _FIRST_ERRORS and _TOOL_ERROR.search(dropped):
                self._early_errors.append(dropped)
        with self._path.open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        sys.stderr.writelines(f"  | {one_line(line, _EXCERPT_LINE_LENGTH)}\n" for line in lines)
        sys.stderr.flush()
