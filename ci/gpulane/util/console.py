"""Prints text, remarks and errors."""

import os
import sys
from typing import TextIO

from gpulane.util.escape import inert_line, one_line
from gpulane.util.secrets import mask, redactor


def print_text(text: str, stream: TextIO | None = None) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        # The reader has seen enough (`| head`). The exit code must still be the verdict's.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (stream or sys.stdout).fileno())


def say(text: str) -> None:
    """Prints a remark on standard error. It may quote what a service or a test said."""
    print(f"gpulane: {one_line(mask(text), 1000)}", file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    """Prints an error, so that neither a terminal nor a CI engine obeys the names that it quotes."""
    lines = (inert_line(line, 4000) for line in f"gpulane: {redactor().text(message)}".split("\n"))
    print("\n".join(lines), file=sys.stderr)
