"""Finds the CI engine that runs this process."""

import logging
import os
import time
from collections.abc import Mapping

from gpulane import __version__
from gpulane.engines.actions import Actions
from gpulane.engines.base import Engine
from gpulane.engines.jenkins import Jenkins
from gpulane.engines.local import Local
from gpulane.model.attempts import Manifest, Stage
from gpulane.util.allocation import this_node

ENGINES: tuple[type[Engine], ...] = (Actions, Jenkins, Local)
VARIABLES = frozenset(name for kind in ENGINES for name in kind({}).env)


def _active_engines(env: Mapping[str, str]) -> list[Engine]:
    return [engine for kind in ENGINES if (engine := kind(env)).is_active] or [Local(env)]


def detect_engine(env: Mapping[str, str] = os.environ) -> Engine:
    """Returns the first of ENGINES that has left its marks in the environment."""
    return _active_engines(env)[0]


def is_untrusted(env: Mapping[str, str] = os.environ) -> bool:
    """Tells whether the code may be a fork's, which writes no image, cache or history and reads no secret.

    One engine can start another, so each that has left its marks must agree that it is not.
    """
    engines = _active_engines(env)
    if not any(engine.is_certain for engine in engines):
        engines.append(Local(env))
    forks = {type(engine).__name__: engine.context().fork for engine in engines}
    logging.getLogger(__name__).debug("is the code a fork's? %s", forks)
    return set(forks.values()) != {"no"}


def new_manifest(stage: Stage, plan: str, job: str, commit: str | None) -> Manifest:
    """Describes an attempt that starts now, on the node that the engine names."""
    return Manifest(
        id=f"{job}-{os.urandom(6).hex()}",
        stage=stage,
        plan=plan,
        job=job,
        started=time.time(),
        gpulane=__version__,
        commit=commit,
        node=this_node() or detect_engine().node,  # a Slurm job inherits the name of its submitter
    )
