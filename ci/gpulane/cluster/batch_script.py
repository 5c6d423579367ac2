"""Writes a job's batch script, and chooses the variables that it inherits. It is pure."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulane.cluster.submissions import LOG, STARTED, SUBMISSION, VARIABLE, Submissions
from gpulane.engines.trust import CI_CREDENTIALS

# The script's own exit statuses. A node that does not see the results has no other way to say so.
NO_RESULTS, NO_CHECKOUT, NO_GPULANE, DUPLICATE = 90, 91, 92, 93

# What an allocation around gpulane itself has set would be taken for the new job's.
_OF_AN_ALLOCATION = ("SLURM_", "SLURMD_", "SRUN_", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_AGAINST_FOLLOWING = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_NO_KILL", "SBATCH_ERROR")


@dataclass(frozen=True, kw_only=True)
class Checkout:
    """The paths that every node must see as this machine does."""

    root: Path
    out: Path
    python: str  # the one that runs gpulane
    config: Path | None = None


def job_command(checkout: Checkout, job: str) -> list[str]:
    config = ["--config", str(checkout.config)] if checkout.config else []
    where = ["--plan", str(checkout.out / "plan.json"), "--out", str(checkout.out), *config]
    return [checkout.python, "-P", "-m", "gpulane", "run", *where, "--job", job]


def batch_script(checkout: Checkout, name: str, command: Sequence[str]) -> str:
    files = Submissions(checkout.out)
    own, started, log = (shlex.quote(str(files.path(name, end))) for end in (SUBMISSION, STARTED, LOG))
    return f"""#!/bin/sh
trap '' USR1
for wait in 1 2 4 0; do
  ls {shlex.quote(str(files.folder))} >/dev/null 2>&1  # makes NFS look again
  [ -e {own} ] && break
  sleep $wait
done
[ -e {own} ] && true >>{log} || exit {NO_RESULTS}
cd {shlex.quote(str(checkout.root))} || exit {NO_CHECKOUT}
[ -x {shlex.quote(checkout.python)} ] || exit {NO_GPULANE}
(set -C; echo "$SLURM_JOB_ID" >{started}) || exit {DUPLICATE}
export {VARIABLE}={shlex.quote(name)}
exec {shlex.join(command)} >>{log} 2>&1
"""


def check_script(checkout: Checkout) -> str:
    """Returns a batch script that only looks for the paths, and writes nothing."""
    folder = shlex.quote(str(Submissions(checkout.out).folder))
    return f"""#!/bin/sh
[ -w {folder} ] || exit {NO_RESULTS}
cd {shlex.quote(str(checkout.root))} || exit {NO_CHECKOUT}
[ -x {shlex.quote(checkout.python)} ] || exit {NO_GPULANE}
"""


def unseen_path(checkout: Checkout, status: int) -> str | None:
    """Names the path that a batch script's exit status says its node cannot use."""
    paths = {NO_RESULTS: str(checkout.out), NO_CHECKOUT: str(checkout.root), NO_GPULANE: checkout.python}
    return paths.get(status)


def withheld(env: Mapping[str, str], plan_text: str) -> list[str]:
    """Names the variables that a job does not inherit. A CI credential stays only if the plan names it."""
    return [
        name
        for name in env
        if (name.startswith(_OF_AN_ALLOCATION) and name not in _OF_THE_SITE)
        or name.endswith("_VISIBLE_DEVICES")
        or name in _AGAINST_FOLLOWING
        or (name in CI_CREDENTIALS and name not in plan_text)
    ]
