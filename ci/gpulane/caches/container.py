"""Readies a container for the compile cache."""

import re
from collections.abc import Mapping

from gpulane.caches.entries import HEADERS
from gpulane.executors.base import Executor

_SECONDS = 60

# No variable moves Inductor's precompiled headers, so their folder becomes a link, unless /tmp is a mount.
_PREPARE = r"""
[ -w "$1" ] || exit 1
own=/tmp/torchinductor_${LOGNAME:-${USER:-$(id -un)}}
if [ -z "$TMPDIR" ] && [ ! -e "$own/precompiled_headers" ] && ! grep -q -E " (/tmp|$own) " /proc/mounts; then
  mkdir -p "$own" && ln -s "$1" "$own/precompiled_headers"
fi
env
"""


def prepare_container(executor: Executor, seen: str, env: Mapping[str, str]) -> set[str]:
    """Returns the names of the variables that tests get there, those of the image included."""
    done = executor.run(["/bin/sh", "-c", _PREPARE, "sh", f"{seen}/{HEADERS}"], env, timeout=_SECONDS)
    if done.status != 0:
        raise OSError("the container cannot write to it")
    return set(re.findall(r"^(\w+)=", done.text, re.MULTILINE))
