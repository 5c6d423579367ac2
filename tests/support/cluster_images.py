"""A real registry inside the cluster's namespace, and stand-ins for Pyxis and enroot, which have no package.

Run as a program, this file is both stand-ins. They follow Pyxis's `pyxis_slurmstepd.c` and enroot's
`docker.sh`, and leave converting and confining to the real Apptainer, and the step to the real srun.
"""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import sys
import tarfile
from pathlib import Path

IMAGE = "127.0.0.1:5000/team/ci:1"
PASSWORD = "pw-of-the-test-registry"
IMAGE_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "FROM_IMAGE": "kept", "OVERRIDDEN": "image"}
_HTPASSWD = "ci:$2b$04$W86N2BrWfSOMrSOkHvlNVeCihZU9SqLdVT7zAghaLG0dHM09whGte\n"
_FLAGS = ("--container-writable", "--no-container-mount-home", "--no-container-entrypoint")
_VALUED = ("image", "mounts", "workdir", "name", "env")


def _layer():
    """Makes a file system that converts at once. Its programs come from a mount of this machine's /usr."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name in ("usr", "etc", "tmp", "var", "bin", "lib", "lib64"):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            if name.startswith(("bin", "lib")):
                entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{name}"
            tar.addfile(entry)
        for name in ("/etc/passwd", "/etc/group"):
            tar.add(name)
    return packed.getvalue()


def registry_config(folder):
    """Stores IMAGE as a registry does. Returns the registry's config file."""
    store = folder / "data/docker/registry/v2"
    repository = store / "repositories/team/ci"

    def link(path, digest):
        (repository / path).mkdir(parents=True)
        (repository / path / "link").write_text(digest)

    def blob(data, kind, under="_layers"):
        name = hashlib.sha256(data).hexdigest()
        (store / f"blobs/sha256/{name[:2]}/{name}").mkdir(parents=True)
        (store / f"blobs/sha256/{name[:2]}/{name}/data").write_bytes(data)
        link(f"{under}/sha256/{name}", f"sha256:{name}")
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": f"sha256:{name}",
            "size": len(data),
        }

    files = blob(_layer(), "layer.v1.tar")
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": [f"{name}={value}" for name, value in IMAGE_ENV.items()]},
        "rootfs": {"type": "layers", "diff_ids": [files["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": blob(json.dumps(config).encode(), "config.v1+json"),
        "layers": [files],
    }
    stored = blob(json.dumps(manifest).encode(), "manifest.v1+json", "_manifests/revisions")
    link("_manifests/tags/1/current", stored["digest"])
    (folder / "htpasswd").write_text(_HTPASSWD)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": IMAGE.partition("/")[0], "secret": "test"},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    return folder / "config.yml"


def enroot(containers, command, *args):
    if command == "remove":
        assert args[0] == "--force"
        shutil.rmtree(containers / args[1])
        return
    assert (command, args[0]) == ("import", "--output")
    host, path, digest = re.fullmatch(r"docker://([^#/@]+)#([a-z0-9/._-]+):([\w.:-]+)", args[2]).groups()
    netrc = Path(os.environ["ENROOT_CONFIG_PATH"], ".credentials").read_text()
    user, password = re.search(
        rf"^machine {host.partition(':')[0]} login (\S+) password (\S+)", netrc
    ).groups()
    env = {"APPTAINER_DOCKER_USERNAME": user, "APPTAINER_DOCKER_PASSWORD": os.path.expandvars(password)}
    pull = ["apptainer", "pull", "--disable-cache", args[1], f"docker://{host}/{path}@{digest}"]
    assert os.environ["ENROOT_ALLOW_HTTP"] == "y"
    os.execvpe("apptainer", pull, os.environ | env)


def srun(containers, real, *args):
    options = []
    while args[len(options)].startswith("--"):
        options.append(args[len(options)])
    command, given = args[len(options) :], dict(option.partition("=")[::2] for option in options)
    own = {name: given.get(f"--container-{name}") for name in _VALUED}
    known = (*_FLAGS, *(f"--container-{name}" for name in _VALUED))
    step = [option for option in options if option.partition("=")[0] not in known]  # srun refuses others
    if own["image"]:
        (containers / f"pyxis_{own['name']}").mkdir(parents=True, exist_ok=True)
        # The job's variables are set inside, but the image's own win unless --container-env names them.
        named = own["env"].split(",")
        kept = [f"{name}={value}" for name, value in IMAGE_ENV.items() if name not in named]
        won = {f"APPTAINERENV_{name}": os.environ[name] for name in named if name in IMAGE_ENV}
        os.environ.update(won)
        step = [",".join([option, *won]) if option.startswith("--export=") else option for option in step]
        enter = ["apptainer", "--silent", "exec", "--no-privs", "--no-eval", "--no-home", "--writable-tmpfs"]
        where = ["--bind", own["mounts"], "--pwd", own["workdir"], own["image"]]
        command = [*enter, *where, "env", *kept, *command]
    os.execv(real, [real, *step, *command])


if __name__ == "__main__":
    {"enroot": enroot, "srun": srun}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
