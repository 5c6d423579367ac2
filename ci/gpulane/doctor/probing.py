"""Runs the tiny kernel where the tests will run, and reads how far it came."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpulane.gpus.discovery import ToolError, ToolHang, ask, check_timeout
from gpulane.gpus.visibility import visibility
from gpulane.model.gpus import Gpu
from gpulane.util.data import Data
from gpulane.util.errors import InputError

PROBE = Path(__file__).parents[1] / "worker" / "probe.py"
MARK = "gpulane-probe: "

# In units of the check timeout. A cold import of torch reads gigabytes.
IMPORT_SHARE, STEP_SHARE = 6, 2

# Takes Python's arguments, variables (None: unset) and seconds. Gives the status (None: hung) and output.
Python = Callable[[Sequence[str], Mapping[str, str | None], float], tuple[int | None, str]]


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
    python: Python
    in_container: bool
    leased: Sequence[Gpu]

    def run(self, gpus: Sequence[Gpu]) -> Probe:
        unit = check_timeout()
        args = ["-c", PROBE.read_text(), *map(str, (len(gpus), IMPORT_SHARE * unit, STEP_SHARE * unit))]
        variables = visibility(gpus, self.leased, in_container=self.in_container)
        return read_probe(*self.python(args, variables, probe_seconds()))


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


def host_python(python: str, root: Path, env: Mapping[str, str | None]) -> Python:
    """`env` goes over this process's own variables; None unsets one."""

    def run(
        args: Sequence[str], variables: Mapping[str, str | None], seconds: float
    ) -> tuple[int | None, str]:
        wanted = {**os.environ, **env, **variables}
        kept = {name: value for name, value in wanted.items() if value is not None}
        try:
            answer = ask([python, *args], timeout=seconds, env=kept, cwd=root)
        except ToolHang as hang:
            return None, hang.output
        except ToolError as error:
            raise InputError(f"{error}; check the target's `python`") from None
        return answer.code, answer.text

    return run
