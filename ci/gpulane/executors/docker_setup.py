"""Makes a new container ready for the project's commands. Raises ServiceError."""

import glob
import os
import pwd
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from gpulane.clients.docker.container import Container
from gpulane.engines.detect import is_untrusted
from gpulane.model.images import Image
from gpulane.util.retry import ServiceError

_HOME = "/tmp/gpulane-home"
_RECLAIM_SECONDS = 300
_RECLAIM_SECONDS_IF_CUT_SHORT = 3  # a CI engine that cancels a job soon kills it

# Run as root. Arguments: uid, gid, user name, home, Python (or nothing), and the mount points.
# Owning the folders is enough for pip to add and replace packages, and copies no file out of the image.
_PREPARE = r"""
uid=$1 gid=$2 name=$3 home=$4 python=$5; shift 5
mkdir -p "$home" && chown "$uid:$gid" "$home" || exit
grep -q "^[^:]*:[^:]*:$uid:" /etc/passwd || echo "$name:x:$uid:$gid::$home:/bin/sh" >>/etc/passwd
grep -q "^[^:]*:[^:]*:$gid:" /etc/group || echo "$name:x:$gid:" >>/etc/group
# The engine makes the folders above a mount, as root. Scripts take their owner for the workspace's.
for mount; do
  parent=${mount%/*}
  for other; do case $parent/ in "$other"/*) parent= ;; esac; done
  [ -z "$parent" ] && continue
  mounts_below=$(printf '%s\n' "$@" | grep -cF "$parent/")
  [ "$(ls -A "$parent" | wc -l)" -le "$mounts_below" ] && chown "$uid:$gid" "$parent"
done
command -v "$python" >/dev/null || exit 0
"$python" -I - "$uid" "$gid" "$@" <<'END'
import os, sys, sysconfig
uid, gid, *mounts = sys.argv[1:]
def mounted(path):
    return any((os.path.realpath(path) + "/").startswith(mount.rstrip("/") + "/") for mount in mounts)
paths = sysconfig.get_paths()
tops = {paths["purelib"], paths["platlib"], paths["scripts"]}
tops |= {paths["data"] + "/share", paths["data"] + "/include"}
for top in (top for top in tops if not mounted(top)):
    os.makedirs(top, exist_ok=True)
    for folder, folders, _ in os.walk(top):
        folders[:] = [name for name in folders if not mounted(os.path.join(folder, name))]
        os.chown(folder, int(uid), int(gid))
if not mounted(paths["data"]):
    os.chown(paths["data"], int(uid), int(gid))
END
"""

# Run as root. Arguments: uid, gid, and for `find` the folders and what to leave out.
# Only files that changed since the container was made: the others are not its doing.
_RECLAIM = r"""
uid=$1 gid=$2; shift 2
find "$@" ! -uid "$uid" -cnewer /tmp/.gpulane-start -exec chown -h "$uid:$gid" {} +
"""


@contextmanager
def keeping_ownership(container: Container, folders: Sequence[str]) -> Iterator[None]:
    """Afterwards gives the caller back the files in `folders` that a command took, as with sudo."""
    others = [m["Target"] for m in container.host_config["Mounts"] if m["Target"] not in folders]
    pruned = [word for path in others for word in ("-path", glob.escape(path), "-prune", "-o")]
    container.run(["touch", "/tmp/.gpulane-start"], user="0:0")
    seconds = _RECLAIM_SECONDS_IF_CUT_SHORT
    try:
        yield
        seconds = _RECLAIM_SECONDS
    finally:
        with suppress(ServiceError):
            arguments = [*container.user.split(":"), *folders, *pruned]
            container.run(["/bin/sh", "-c", _RECLAIM, "sh", *arguments], user="0:0", timeout=seconds)


def check_shell(container: Container, image: Image) -> None:
    """Checks that /bin/sh runs. Without it the container ends at once, which looks like an engine fault."""
    failure = None
    try:
        if container.run(["/bin/sh", "-c", ":"]).status == 0:
            return
    except ServiceError as error:
        failure = error
    state = container.state()
    if not (state.running or state.stopped_from_outside):
        action = "Author: use an image that has /bin/sh, and is made for this machine's processor."
        raise ServiceError(None, f"/bin/sh does not run in the image {image.name}", action=action)
    if failure:
        raise failure


def check_python(container: Container, image: Image, python: str, env: Mapping[str, str]) -> None:
    """Checks that Python exists. Without it every worker would die at once, which looks like a crash."""
    done = container.run(["/bin/sh", "-c", 'command -v "$1" || echo absent', "sh", python], env)
    if done.output == "absent\n":
        action = "Install Python 3.10 or newer in the image, or correct the target's `python`."
        raise ServiceError(None, f"the image {image.name} has no {python}", action=action)


def passed_variables(image: Image, suite_secrets: Collection[str] = ()) -> dict[str, str]:
    """The variables that a container gets from this process, with GPULANE_SECRETS to name the secret ones."""
    options = image.spec.container
    secrets = () if is_untrusted() else (*options.secrets, *suite_secrets)
    # The container holds only the leased GPUs, and numbers them anew.
    passed = {
        name: os.environ[name]
        for name in (*options.pass_env, *secrets)
        if name in os.environ and not name.endswith("_VISIBLE_DEVICES")
    }
    return passed | {"GPULANE_SECRETS": ",".join([*secrets, os.environ.get("GPULANE_SECRETS", "")])}


def prepare_user(container: Container, python: str) -> dict[str, str]:
    """Gives the user a name, a home and the package folders of `python`. Returns the user's variables."""
    name = "gpulane"
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    mounts = [mount["Target"] for mount in container.host_config["Mounts"]]
    arguments = [*container.user.split(":"), name, _HOME, python, *mounts]
    done = container.run(["/bin/sh", "-c", _PREPARE, "sh", *arguments], user="0:0", timeout=300)
    if done.status != 0:
        cause = "disk-full" if "No space left on device" in done.output else None
        raise ServiceError(cause, f"the container cannot be prepared for the user {name}", detail=done.output)
    return {"HOME": _HOME, "USER": name, "LOGNAME": name}
