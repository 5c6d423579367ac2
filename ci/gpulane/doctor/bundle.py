"""`gpulane doctor --bundle`: writes what GPU discovery saw into a folder, for a bug report.

The folder is laid out as GPULANE_SYSROOT expects, and discovery.json holds the rest.
"""

import os
import re
from pathlib import Path

import msgspec

from gpulane import __version__
from gpulane.gpus import podinfo
from gpulane.gpus.discovery import Recording, recording, system_path
from gpulane.gpus.kernel_log import KMSG, KernelLog
from gpulane.gpus.survey import discover
from gpulane.gpus.visibility import CUDA, HIP, NVIDIA, ROCR
from gpulane.model.findings import FindingError
from gpulane.model.project import Vendor
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.files import write_bytes
from gpulane.util.processes import Completed
from gpulane.util.secrets import mask

_DEVICES = ("kfd", "dri/renderD*", "nvidia[0-9]*")
# A process's name can be a whole command line. Serial numbers are of no use in a test.
_COMMAND_LINE = re.compile(r"(?s)(<process_name>)(?:[^ <]*/)?([^ <]*).*?(</process_name>|\Z)")
_SERIAL = re.compile(r'(<\w*serial\w*>)[^<]*|("\w*serial[\w ]*": *")[^"]*', re.IGNORECASE)


def write_bundle(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"--bundle {folder}: it already exists; name a new or empty folder")
    vendors: tuple[Vendor, ...] = ("nvidia", "amd")
    found: dict[str, object] = {}
    with recording() as seen:
        for vendor in vendors:
            try:
                found[vendor] = discover(vendor)[0]
            except FindingError as error:
                found[vendor] = _cleaned(error.finding.summary)
    document = {
        "gpulane": __version__,
        "kernel": os.uname().release,
        "variables": {name: os.environ[name] for name in (CUDA, HIP, ROCR, NVIDIA) if name in os.environ},
        "tools": [_answer(command, done) for command, done in seen.tools],
        "hung_files": [_in_sysroot(path) for path in list(seen.unanswered)],
        "found": found,
    }
    files = _files(seen) | {"/discovery.json": msgspec.json.format(msgspec.json.encode(document)).decode()}
    try:
        for name, text in files.items():
            write_bytes(folder / name.lstrip("/"), text.encode())
    except OSError as error:
        raise InputError(f"--bundle {folder}: it cannot be written: {error.strerror}") from None
    say(f"wrote what GPU discovery saw to {folder}")


def _answer(command: list[str], done: Completed) -> dict[str, object]:
    stdout, stderr = (_cleaned(stream.decode(errors="replace")) for stream in (done.stdout, done.stderr))
    return {"command": command, "status": done.status, "stdout": stdout, "stderr": stderr}


def _files(seen: Recording) -> dict[str, str]:
    files = {_in_sysroot(path): f"{mask(text)}\n" for path, text in list(seen.files.items())}
    devices = (path for pattern in _DEVICES for path in system_path("/dev").glob(pattern))
    usable = (path for path in devices if "nvidia" in path.name or os.access(path, os.R_OK | os.W_OK))
    files |= dict.fromkeys(map(_in_sysroot, usable), "")
    # Of the runner's files only what discovery takes, since the rest can be any variable or flag.
    if settings := podinfo.variables():
        files[podinfo.ISOLATION_SETTINGS] = "".join(f"{name}={value}\n" for name, value in settings.items())
    if nodes := podinfo.render_nodes():
        files[podinfo.RENDER_DEVICES] = " ".join(f"--device {node}" for node in sorted(nodes))
    if events := KernelLog(from_start=True).events():
        files[KMSG] = "".join(f"4,{number},0,-;{mask(event.text)}\n" for number, event in enumerate(events))
    return files


def _in_sysroot(path: Path) -> str:
    return f"/{path.relative_to(system_path('/'))}"


def _cleaned(text: str) -> str:
    return mask(_SERIAL.sub(r"\1\2N/A", _COMMAND_LINE.sub(r"\1\2\3", text)))
