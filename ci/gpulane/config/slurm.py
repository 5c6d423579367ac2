"""The `[target.NAME.slurm]` tables of gpulane.toml, and the suites that span nodes."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator

from gpulane.config.problems import Problems
from gpulane.config.tables import Strings, Table, Text
from gpulane.model.cluster import ContainerRuntime, SlurmOptions
from gpulane.model.project import Suite, Target
from gpulane.util.secrets import mask

_OWN_KEYS = ("partition", "account", "qos", "constraint", "nodes")
# Following a job, and starting it once, rest on these.
_RESERVED = (
    *("array", "chdir", "clusters", "error", "export", "export-file", "job-name", "no-kill", "ntasks"),
    *("ntasks-per-node", "output", "requeue", "signal", "test-only", "wait", "wrap"),
)


def _sbatch_argument(text: str) -> str:
    if not (option := re.match(r"--([a-z][a-z-]*)(?:=|$)", text)):
        raise ValueError('must be one long option with its value, such as "--mem=64G"')
    if option[1] in _OWN_KEYS:
        raise ValueError(f"--{option[1]} has a key of its own; set `{option[1]}`")
    if option[1] in _RESERVED:
        raise ValueError(f"gpulane could not follow a job with --{option[1]}; remove it")
    if mask(text) != text:
        raise ValueError("holds a secret, which every user of the cluster could read; remove it")
    return text


def _sbatch_arguments(texts: list[str]) -> list[str]:
    return list(map(_sbatch_argument, texts))


class SlurmTable(Table):
    """The Slurm partition to which a target's jobs are submitted."""

    partition: Text
    """The partition, or several with commas between them."""
    account: Text | None = None
    """The account that pays for the jobs."""
    qos: Text | None = None
    """The jobs' quality of service."""
    constraint: Text | None = None
    """The features that the nodes must have."""
    args: Annotated[Strings, AfterValidator(_sbatch_arguments)] = []
    """Further options for sbatch, such as `"--mem=64G"`. They win over what the plan asks for."""
    container: ContainerRuntime = "apptainer"
    """What runs the target's image on the nodes."""

    def options(self, queue_timeout: float) -> SlurmOptions:
        return SlurmOptions(**{**self.model_dump(), "args": tuple(self.args)}, queue_timeout=queue_timeout)


def check_nodes(suite: Suite, targets: Mapping[str, Target], problems: Problems) -> None:
    if not suite.nodes:
        return
    key = ("suite", suite.name, "nodes")
    if others := [name for name in suite.targets or targets if not targets[name].slurm]:
        problems.add(key, f"target {others[0]} has no `slurm` table; add one, or list the suite's targets")
    for ranks in {suite.ranks, *(override.ranks or suite.ranks for override in suite.overrides)}:
        if ranks % suite.nodes:
            problems.add(key, f"{ranks} ranks cannot be spread evenly over {suite.nodes} nodes")
    if (suite.workers or 1) > 1:
        problems.add(key, "runs one file at a time on all the nodes; remove `workers`")
