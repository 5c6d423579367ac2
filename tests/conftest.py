import os

import pytest
from hypothesis import settings

from gpulane.engines.detect import VARIABLES
from gpulane.util.secrets import forget_secrets

pytest_plugins = [
    "support.services",
    "support.newer_engines",
    "support.slurm",
    "support.fixtures",
    "support.quick",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# What a CI engine or a developer's shell sets must not steer the program under test.
OUTSIDE_PREFIXES = ("GITHUB_", "JENKINS_", "GPULANE_", "DOCKER_", "PYTEST_XDIST_", "SLURM", "SBATCH_")
OUTSIDE_NAMES = (*VARIABLES, "VIRTUAL_ENV", "FORCE_COLOR")


@pytest.fixture(autouse=True, scope="session")
def _private_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("private")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if (
                name.startswith(OUTSIDE_PREFIXES)
                or name in OUTSIDE_NAMES
                or name.endswith("_VISIBLE_DEVICES")
            ):
                patch.delenv(name)
        patch.setenv("DOCKER_HOST", f"unix://{home}/no-engine.sock")
        patch.setenv("SLURM_CONF", os.devnull)  # names no controller
        patch.setenv("DOCKER_CONFIG", str(home / "docker"))
        patch.setenv("GPULANE_LOCK_DIR", str(home / "locks"))
        patch.setenv("GPULANE_SYSROOT", str(tmp_path_factory.mktemp("no-devices")))
        patch.setenv("GPULANE_MAX_WORKERS", "1")  # whatever cores this machine has; see support.sharing
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # in the projects under test, which start faster
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        yield


@pytest.fixture(autouse=True)
def _no_secrets_of_earlier_tests():
    forget_secrets()
