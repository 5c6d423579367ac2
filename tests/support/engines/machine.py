"""What both engines need of a machine: their programs, git, and a quick way to install gpulane."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir

from gpulane.init.command import initialise
from gpulane.init.options import InitRequest
from support.cli import write_files
from support.services import CACHE, unavailable

SEARCH_PATH = f"{CACHE}/actions/bin:{os.environ['PATH']}"
GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "CI" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "ci@example.org" for role in ("AUTHOR", "COMMITTER")},
}
# Nothing listens on this port, so whatever is not on the loopback interface cannot be fetched.
_PROXIES = {"http_proxy": "http://127.0.0.1:1", "https_proxy": "http://127.0.0.1:1", "no_proxy": "127.0.0.1"}
OFFLINE = {**_PROXIES, **{name.upper(): value for name, value in _PROXIES.items()}, "PIP_NO_INDEX": "1"}

_QUICK_PYTHON = """#!/bin/sh
# Plays `python3 -m venv` and `pip install`, which would cost each job ten seconds.
set -e
for last; do :; done
case "$*" in
  *" venv "*) mkdir -p "$last/bin"; cp "$0" "$last/bin/python" ;;
  *" pip install "*)
    test -f "$last"
    printf '#!/bin/sh\\nexec %s -m gpulane "$@"\\n' {python} > "$(dirname "$0")/gpulane"
    chmod +x "$(dirname "$0")/gpulane" ;;
  *) exit 2 ;;
esac
"""


def program(name):
    found = shutil.which(name, path=SEARCH_PATH)
    if not found:
        unavailable(f"{name} is not installed; run scripts/services.d/pipelines")
    return found


def git(folder, *args):
    done = subprocess.run(
        ["git", *args], cwd=folder, env=os.environ | GIT_ENV, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def commit(folder, files=None):
    write_files(folder, files or {})
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")


def init(folder, engine, **options):
    with chdir(folder):
        return "\n".join(initialise(InitRequest(engine=engine, **options)))


def new_repository(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch", "main")
    return write_files(folder, files)


def quick_install(folder):
    """Variables under which a pipeline's install step yields the gpulane under test."""
    python = folder / "quick-python"
    python.write_text(_QUICK_PYTHON.format(python=shlex.quote(shlex.quote(sys.executable))))
    python.chmod(0o755)
    return {"GPULANE_PYTHON": str(python), **OFFLINE}
