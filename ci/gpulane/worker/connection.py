"""The worker's connection to gpulane: it reads tasks and writes events."""

import json
import os
from dataclasses import replace
from typing import NoReturn

from . import processes
from .frames import Event
from .redaction import Redactor, real_id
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
        self._redactor = Redactor(os.environ)

    def next_task(self) -> Task | None:
        self.flush()
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (chunk := os.read(self.input, 1 << 16)):
                return None
            line += chunk
        task = Task(**json.loads(line))
        return replace(task, paths=list(map(real_id, task.paths)), select=list(map(real_id, task.select)))

    def send(self, event: Event) -> None:
        """Queues an event with its secrets hidden. Every event leaves the worker here."""
        self._pending.append(json.dumps(self._redactor.field("", event)) + "\n")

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
