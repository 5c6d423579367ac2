"""The request and the options of `gpulane run`."""

from pathlib import Path

from gpulane.model.planning import PlanRequest
from gpulane.model.project import Isolation
from gpulane.util.data import Data


class Settings(Data, frozen=True, kw_only=True, omit_defaults=True):
    """The settings that the command line puts over the plan's. None keeps the plan's own."""

    workers: int | None = None  # 0: "auto"
    timeout: float | None = None
    job_timeout: float | None = None
    silence_timeout: float | None = None
    retries: int | None = None
    isolation: Isolation | None = None
    python: str | None = None
    args: tuple[str, ...] | None = None  # for pytest, after each pytest suite's own
    allow_all_skipped: bool | None = None


class BaselineOptions(Data, frozen=True, kw_only=True, omit_defaults=True):
    """The history and the base branch that a run is compared with."""

    history: str | None = None
    base: str | None = None


class RunRequest(Data, frozen=True, kw_only=True):
    out: Path
    resume: bool = False
    paths: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()
    list_only: bool = False  # pytest's --collect-only
    planning: PlanRequest
    plan_file: Path | None = None
    jobs: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None  # which, and of how many
    settings: Settings = Settings()
