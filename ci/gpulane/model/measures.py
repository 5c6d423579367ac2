"""What can get worse while every test still passes: how code compiles, and how fast it runs."""

from typing import Literal

from gpulane.util.data import Data

BENCHMARK = "benchmark"  # what history calls the values of measurements


class CompileEvent(Data, frozen=True, kw_only=True, omit_defaults=True):
    """A graph break at one line, or all recompiles of one function."""

    kind: Literal["graph-break", "recompile"]
    file: str
    line: int
    reason: str = ""
    function: str = ""
    code: str = ""  # the source line, which outlasts edits above it
    caller: str = ""  # "file:line" of the user's own code, where the break lies in a library
    count: int = 1  # of recompiles
    gave_up: bool = False  # Dynamo reached its limit of recompiles, and runs the function uncompiled


class Measurement(Data, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    value: float
    unit: str = ""
    better: Literal["lower", "higher"] = "lower"
    spread: float | None = None  # how far its rounds differ within the run, where the tool repeats itself
    tries: tuple[float, ...] = ()  # in order, where the command ran again; `value` is the best of them

    @property
    def series(self) -> str:
        """Names the metric in history. Values in another unit are another series."""
        return f"{self.name} [{self.unit}]" if self.unit else self.name
