"""Joins gpulane's own input and output to a process in a container."""

import contextlib
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Mapping, Sequence

from gpulane.clients.docker.container import Container
from gpulane.clients.docker.streams import ExecChannel

_STDIN, _STDOUT = 0, 1


def interact(container: Container, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Runs a command on gpulane's own input and output, and returns its exit status."""
    terminal = os.isatty(_STDIN) and os.isatty(_STDOUT)
    term = {"TERM": os.environ.get("TERM", "xterm")} if terminal else {}
    channel = container.execute(argv, {**term, **env}, tty=terminal)
    with _raw_terminal(container, channel) if terminal else contextlib.nullcontext():
        threading.Thread(target=_forward_input, args=(channel,), daemon=True).start()
        while (output := channel.receive()) is not None:
            for stream, data in ((sys.stdout, output), (sys.stderr, channel.take_errors())):
                stream.buffer.write(data)
                stream.buffer.flush()
    return container.exit_status(channel)


def _forward_input(channel: ExecChannel) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(_STDIN, 1 << 16):
            channel.send(data)
    channel.close()


@contextlib.contextmanager
def _raw_terminal(container: Container, channel: ExecChannel) -> Iterator[None]:
    def resize(*_: object) -> None:
        # The docker package's errors are OSErrors, and a process that has just ended has no size.
        with contextlib.suppress(OSError):
            size = os.get_terminal_size(_STDOUT)
            container.engine.api.exec_resize(channel.exec_id, height=size.lines, width=size.columns)

    settings, handler = termios.tcgetattr(_STDIN), signal.signal(signal.SIGWINCH, resize)
    try:
        tty.setraw(_STDIN, termios.TCSANOW)
        resize()
        yield
    finally:
        signal.signal(signal.SIGWINCH, handler)
        with contextlib.suppress(termios.error):  # the terminal may have been closed
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, settings)
