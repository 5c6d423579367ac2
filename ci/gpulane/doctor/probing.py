"""Runs the tiny kernel where the tests will run, and reads how far it came."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from gpulane.executors.base import WORKER_FOLDER, Executor
from gpulane.gpus.discovery import check_timeout
from gpulane.gpus.visibility import visibility
from gpulane.model.gpus import Gpu
from gpulane.util.data import Data
from gpulane.util.errors import InputError
from gpulane.util.processes import Completed, Variables

PROBE = WORKER_FOLDER / "probe.py"
MARK = "gpulane-probe: "

# In units of the check timeout. A cold import of torch reads gigabytes.
IMPORT_SHARE, STEP_SHARE = 6, 2


class Probe(Data, frozen=True, kw_only=True):
    step: str = "start"  # the last one begun: "import", "init", "kernel", "done"
    torch: str | None = None
    cuda: str | None = None
    hip: str | None = None
    devices: int | None = None
    archs: tuple[str, ...] = ()
    passed: int = 0  # on how many devices, counting from the first
    error: str = ""
    status: int | None = None  # Python's exit status
    output: tuple[str, ...] = ()  # the last lines that it printed otherwise


@dataclass(frozen=True)
class Prober:
    """Runs the tests' Python in an executor, with the variables that the tests get."""

    executor: Executor
    env: Mapping[str, str]
    leased: Sequence[Gpu]

    def run(self, gpus: Sequence[Gpu]) -> Probe:
        unit = check_timeout()
        args = ["-c", PROBE.read_text(), *map(str, (len(gpus), IMPORT_SHARE * unit, STEP_SHARE * unit))]
        variables = visibility(gpus, self.leased, in_container=self.executor.renumbers_gpus)
        done = self.python(args, variables, probe_seconds())
        return read_probe(done.status, done.output)

    def python(self, args: Sequence[str], variables: Variables, seconds: float) -> Completed:
        python = self.executor.interpreter
        try:
            return self.executor.run([python, *args], {**self.env, **variables}, timeout=seconds)
        except OSError as error:
            problem = f"{python} cannot be started: {error.strerror}"
            raise InputError(f"{problem}; check the target's `python`") from None


def probe_seconds() -> float:
    return (IMPORT_SHARE + 2 * STEP_SHARE) * check_timeout()


def read_probe(status: int | None, output: str) -> Probe:
    facts, others = {}, []
    for line in output.splitlines():
        if line.startswith(MARK):
            with suppress(ValueError, TypeError):
                facts.update(json.loads(line.removeprefix(MARK)))
        elif line.strip():
            others.append(line.strip())
    if facts.get("step") != "done" and "error" not in facts:
        hung = status is None or re.search(r"^Timeout \(", output, re.MULTILINE)
        facts["error"] = "it hung" if hung else f"Python ended with status {status}"
    return msgspec.convert({**facts, "status": status, "output": others[-4:]}, Probe)
