"""Decides what each kind of entry depends on, besides what its compiler's own key covers."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from gpulane.builds.inputs import uncommitted_files
from gpulane.executors.base import WORKER_MOUNT, Executor
from gpulane.util.git import tracked_files
from gpulane.util.limits import MEBIBYTE

_PROBE_SECONDS = 300
_LARGE = 16 * MEBIBYTE  # data, of which only the size counts
_CODE = re.compile(r"\.(py|pyx|c|cc|cpp|cxx|cu|hip|h|hh|hpp|cuh|inc|inl|ptx|ll|bc|so|jinja|j2)$")
_COMPILER_SOURCE = re.compile(r"(^|/)(torch/_inductor|triton/compiler)/")
# Triton hashes a kernel and the kernels that it calls, but no builtin, stage or back end of a project's own.
_EXTENDS_TRITON = re.compile(
    rb"triton\.(compiler|backends|_C)\b|from triton import .*\b(compiler|backends)\b|add_stages"
    rb"|\b_(semantic|builder)\b|@[\w.]*\b(builtin|extern)\b"
)


class Input(msgspec.Struct, frozen=True):
    digest: str
    changed: int = 0  # when the last of its files was written


class Toolchain(msgspec.Struct, frozen=True):
    compilers: Input
    packages: Input
    old_triton: bool = False


class Checkout(msgspec.Struct, frozen=True):
    everything: Input
    native: Input  # all but Python
    triton_extensions: Input
    is_compiler: bool = False


def digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def combined(*inputs: Input) -> Input:
    return Input(digest(*(one.digest for one in inputs)), max((one.changed for one in inputs), default=0))


def keys_of(job: Input, toolchain: Toolchain, checkout: Checkout, *, any_python: bool) -> dict[str, Input]:
    """Returns each kind's key. With `any_python`, tests may run under another than the one asked."""
    code = combined(toolchain.packages, checkout.everything)
    base = combined(job, toolchain.compilers, *[code] * checkout.is_compiler)
    cpp = combined(base, *[code] * any_python)
    keys = {
        "triton": combined(base, checkout.triton_extensions, *[code] * toolchain.old_triton),
        "headers": base,
        "kernels": cpp,
        # Inductor's keys for graphs leave out the code of custom operators, their gradients and lowerings.
        "graphs": combined(base, code),
        # ninja goes by time stamps, and under ROCm does not know of headers.
        "extensions": combined(cpp, toolchain.packages, checkout.native),
    }
    return {kind: combined(Input(kind), key) for kind, key in keys.items()}


def ask_toolchain(executor: Executor, env: Mapping[str, str]) -> Toolchain:
    argv = [executor.interpreter, f"{executor.path_of(WORKER_MOUNT)}/launch.py", "toolchain"]
    done = executor.run(argv, env, timeout=_PROBE_SECONDS)
    answers = [line for line in done.text.splitlines() if line.startswith('{"compilers"')]
    if done.status != 0 or not answers:
        raise OSError(f"the compilers cannot be identified: {done.output.strip()[-200:]}")
    return msgspec.json.decode(answers[-1], type=Toolchain)


def read_checkout(root: Path, apart: Sequence[Path]) -> Checkout:
    """Hashes the tracked files and other code, outside the folders in `apart`."""
    names = tracked_files(root).union(filter(_CODE.search, uncommitted_files(root)))
    outside = tuple(f"{os.path.relpath(folder, root)}/" for folder in apart if folder != root)
    files, extensions = {}, []
    for name in sorted(names):
        if name.endswith((".md", ".rst")) or name.startswith(outside) or "/site-packages/" in name:
            continue
        with contextlib.suppress(OSError):
            status = (root / name).stat()
            readable = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGE
            content = (root / name).read_bytes() if readable else b""
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            files[name] = Input(digest(name, size, hashlib.sha256(content).digest()), status.st_ctime_ns)
            if name.endswith((".bc", ".ll")) or (
                name.endswith(".py") and b"triton" in content and _EXTENDS_TRITON.search(content)
            ):
                extensions.append(name)

    def of(chosen: Iterable[str]) -> Input:
        return combined(*(files[name] for name in chosen))

    native = (name for name in files if not name.endswith(".py"))
    return Checkout(of(files), of(native), of(extensions), any(map(_COMPILER_SOURCE.search, files)))
