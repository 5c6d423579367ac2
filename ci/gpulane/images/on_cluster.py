"""Says when the image of a Slurm target needs no container engine."""

from collections.abc import Iterable

from gpulane.clients.slurm import is_installed
from gpulane.model.cluster import ContainerRuntime
from gpulane.model.plan import Plan
from gpulane.model.project import Target
from gpulane.util.allocation import this_node


def runtime_for(target: Target) -> ContainerRuntime | None:
    """Returns None away from Slurm's nodes, so that a developer's machine runs the target under Docker."""
    return target.slurm.container if target.slurm and this_node() else None


def is_for_cluster(plan: Plan, targets: Iterable[str]) -> bool:
    """Tells whether this machine submits jobs for any of these targets."""
    return any(plan.targets[name].slurm for name in targets) and is_installed()
