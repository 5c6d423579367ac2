"""The worker's connection to gpulane: it reads tasks and writes events."""

import json
import os
from typing import NoReturn

from . import processes
from .frames import Event
from .task import Task


def shut_down() -> NoReturn:
    processes.kill_descendants()
    os._exit(0)


class Connection:
    def __init__(self) -> None:
        # Moved aside, so that nothing that is imported or forked can read or write them.
        self.input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._pending: list[str] = []

    def next_task(self) -> Task | None:
        self.flush()
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (chunk := os.read(self.input, 1 << 16)):
                return None
            line += chunk
        return Task(**json.loads(line))

    def send(self, event: Event) -> None:
        self._pending.append(json.dumps(event) + "\n")

    def flush(self) -> None:
        data = "".join(self._pending).encode()
        self._pending.clear()
        try:
            while data:
                data = data[os.write(self._output, data) :]
        except OSError:
            shut_down()

    def close(self) -> None:
        os.close(self.input)
        os.close(self._output)
