"""What gpulane.toml says, with defaults filled in and variants expanded. Times are in seconds."""

from collections.abc import Iterable
from typing import Literal

from msgspec import UNSET, UnsetType

from gpulane.model.cluster import SlurmOptions
from gpulane.util.data import Data
from gpulane.util.spelling import folded

Vendor = Literal["amd", "nvidia", "cpu"]
SuiteKind = Literal["pytest", "script", "scripts", "ctest", "gtest", "command"]
Isolation = Literal["fork", "fresh", "none"]


class Architecture(Data, frozen=True, kw_only=True):
    name: str
    vendor: Vendor
    aliases: tuple[str, ...] = ()
    compiler_target: str = ""  # "gfx942" for PYTORCH_ROCM_ARCH, "10.0" for TORCH_CUDA_ARCH_LIST
    min_toolkit: str | None = None  # the oldest ROCm or CUDA that can build for it

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)


class Target(Data, frozen=True, kw_only=True):
    name: str  # unique; includes the variant
    variant_of: str | None = None  # the name without the variant
    arch: Architecture | None = None  # None: whatever this machine is, for a run without config
    image: str | None = None  # None: directly on the host
    image_args: dict[str, str] = {}  # what a variant changes in its image: torch, python...
    build: str | None = None
    runner: tuple[str, ...] = ()  # labels
    gpus: int | None = None  # how many one job may use; None: as many as its suite needs
    python: str | None = None  # the interpreter that runs the tests
    env: dict[str, str] = {}
    in_image: bool | UnsetType = UNSET  # the CI engine starts its jobs inside `image`
    slurm: SlurmOptions | UnsetType = UNSET  # its jobs are submitted there
    expands_env: bool | UnsetType = UNSET  # as for a suite


class Override(Data, frozen=True, kw_only=True):
    """Settings for some of a suite's files. None leaves the suite's own."""

    paths: tuple[str, ...]
    gpus: int | None = None
    exclusive: bool | None = None
    isolation: Isolation | None = None
    split: bool | None = None
    timeout: float | None = None
    ranks: int | UnsetType = UNSET
    env: dict[str, str] | UnsetType = UNSET
    args: tuple[str, ...] | UnsetType = UNSET


class SuiteTraits(Data, frozen=True, kw_only=True):
    """What other packages may ask about a kind of suite. None of it is stored."""

    lists_tests: bool = False  # the plan holds its files, so it can be timed, cut up and accounted for
    lists_in_job: bool = False  # its tests are known only once they are built, so each job lists them
    can_shard: bool = True
    needs_pytest: bool = False
    uses_target_python: bool = True  # False: it may run any Python that it likes
    is_one_test: bool = False  # each of its files is
    fixed_gpus: bool = False  # it has no use for more GPUs than it asks for
    may_stop_early: bool = False  # it may stop at its first failure, with no trace of the other tests

    @property
    def has_files(self) -> bool:
        """Whether its tests lie in files, which can also fail as a whole."""
        return (self.lists_tests or self.lists_in_job) and not self.is_one_test


_TRAITS: dict[SuiteKind, SuiteTraits] = {
    "pytest": SuiteTraits(lists_tests=True, needs_pytest=True),
    "script": SuiteTraits(can_shard=False, is_one_test=True, fixed_gpus=True),
    "scripts": SuiteTraits(lists_tests=True, is_one_test=True),
    "ctest": SuiteTraits(lists_in_job=True, uses_target_python=False),
    "gtest": SuiteTraits(lists_in_job=True, uses_target_python=False),
    "command": SuiteTraits(uses_target_python=False, may_stop_early=True),
}


def traits_of(kind: SuiteKind) -> SuiteTraits:
    return _TRAITS[kind]


class Suite(Data, frozen=True, kw_only=True):
    name: str
    kind: SuiteKind = "pytest"
    targets: tuple[str, ...] = ()  # empty: all
    on: tuple[str, ...] = ()  # empty: always
    advisory: bool = False

    paths: tuple[str, ...] = ()  # for pytest; or the scripts, the binaries or the build folders
    exclude: tuple[str, ...] = ()
    script: str | None = None
    ranks: int = 1
    command: str | None = None
    junit: tuple[str, ...] = ()  # globs of the reports that `command` writes
    args: tuple[str, ...] = ()  # for pytest, or for the script
    env: dict[str, str] = {}
    setup: tuple[str, ...] = ()
    teardown: tuple[str, ...] = ()

    shards: int | None = None
    shard_duration: float | None = None  # the number of shards follows from it
    split: bool = True  # whether a file may be cut into pieces
    startup: float | None = None  # what starting a piece costs; None: by its isolation
    workers: int | None = None  # None, or 0 from the command line: "auto"
    gpus: int = 1  # per file; ignored on a cpu target
    exclusive: bool = False
    isolation: Isolation = "fork"
    preload: tuple[str, ...] | None = None  # None: torch, _dynamo and _inductor, once a file uses torch
    overrides: tuple[Override, ...] = ()

    timeout: float = 900.0  # per test, and per run of a script
    job_timeout: float | None = None
    silence_timeout: float | None = None
    retries: int = 1  # per failed test
    retry_budget: int = 10  # per job
    flaky_blocks: bool = False

    graph_breaks: bool = False  # whether they, and recompiles, are recorded for each test
    metrics: str | None = None  # the file that `command` writes
    remeasure: int = 2  # more runs of `command`, while a metric looks worse
    regression_percent: float = 5.0

    # What is unset is not encoded, so a plan from before these fields keeps its id.
    workdir: str | UnsetType = UNSET  # where its tests start; by default, in the project's root
    torchrun: bool | UnsetType = UNSET  # the config states `ranks` for its files
    nodes: int | UnsetType = UNSET  # its ranks are spread over so many, and `gpus` is for each
    allow_all_skipped: bool | UnsetType = UNSET
    gpus_stated: bool | UnsetType = UNSET  # the config itself says `gpus = 1`
    split_stated: bool | UnsetType = UNSET  # the config itself says `split = true`
    ignore_paths: tuple[str, ...] | UnsetType = UNSET
    runner: dict[str, tuple[str, ...]] | UnsetType = UNSET  # by target, in place of its own labels
    expands_env: bool | UnsetType = UNSET  # `${` in `env` is no plain text, as it was in release 0.1.0
    gpus_marker: tuple[str, ...] | UnsetType = UNSET  # "NAME", or "NAME=COUNT" for one that gives no number
    artifacts: tuple[str, ...] | UnsetType = UNSET
    secrets: tuple[str, ...] | UnsetType = UNSET
    others_secrets: tuple[str, ...] | UnsetType = UNSET  # those suites may not be in the plan

    @property
    def all_secrets(self) -> tuple[str, ...]:
        return (*(self.secrets or ()), *(self.others_secrets or ()))

    def runner_on(self, target: Target) -> tuple[str, ...]:
        return (self.runner or {}).get(target.name, target.runner)

    @property
    def traits(self) -> SuiteTraits:
        return _TRAITS[self.kind]


LOCAL_TARGET = Target(name="local")


def matching_targets(wanted: str, targets: Iterable[Target]) -> list[Target]:
    """Finds the target of that name with all its variants, or else the targets of that architecture."""
    targets = list(targets)
    named = [
        target
        for target in targets
        if wanted.casefold() in (target.name.casefold(), (target.variant_of or target.name).casefold())
    ]
    return named or [
        target for target in targets if target.arch and folded(wanted) in map(folded, target.arch.names)
    ]
