"""Reports the paths and ports that a test process uses, which shows when two of them clashed.

It sees what Python code does in the checkout and near the top of the temporary folder. Appending is left out,
since it disturbs nobody, and so are modules and caches, which are made to be shared. What a child process
uses cannot be seen, so all children that tests start count as one name.
"""

import contextlib
import os
import re
import sys
import time
from os import access, getcwd, stat  # bound early: tests mock these
from os.path import join, normpath
from traceback import walk_stack
from typing import Any

from .frames import FrameWriter

MOST_NAMES = 2000
SKIPPED_BY_DYNAMO = "<frozen importlib, in gpulane>"  # it passes over code whose file begins so
# Audit events, and which of their arguments are paths that they change.
CHANGES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.truncate", "shutil.rmtree", "sqlite3.connect"), (0,)),
    "os.rename": (0, 1),
    "os.link": (1,),
    "os.symlink": (1,),
}
CHILDREN = "child processes"
STARTS = frozenset({"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn"})
SPAWNERS = ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")  # they raise no event
# Compilers and libraries' probes keep to caches and private folders.
HARMLESS_STARTERS = re.compile(
    r"/torch/_inductor/|/triton/|/cpp_extension\.py|/ctypes/|/platform\.py|importlib\._"
)
WATCHED = frozenset(
    {"open", "os.mkdir", "os.listdir", "os.scandir", "socket.bind", "socket.connect", *CHANGES}
)
MADE_TO_SHARE = re.compile(
    r"__pycache__|site-packages|(^|/)\.(\w*cache|hypothesis|coverage|git/|triton)|\.py[ci]?$"
    r"|torchinductor|triton.?cache|torch_compile_debug|pytest-(of|cache-files)-|gpulane"
)


class Touches:
    def __init__(self, frames: FrameWriter, log: str) -> None:
        self._frames, self._results = frames, normpath(join(log, "../../..")) + "/"
        self._root, self._temporary = join(getcwd(), ""), join(os.environ.get("TMPDIR") or "/tmp", "")
        self._began = time.time()
        self._sent: set[tuple[str, bool]] = set()

    def watch(self) -> None:
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            starts = event in STARTS or (event == "import" and arguments[0] in SPAWNERS)
            if not starts and (event not in WATCHED or len(self._sent) >= MOST_NAMES):
                return
            # Inside a compiled function, Dynamo would compile and count every Python call from here.
            dynamo = getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)
            callback = dynamo and dynamo.set_eval_frame(None)
            try:
                with contextlib.suppress(Exception):  # whatever it raised would fail the test's own call
                    if starts:
                        self._see_child()
                    else:
                        self._see(event, arguments)
            finally:
                if dynamo:
                    dynamo.set_eval_frame(callback)

        hook.__code__ = hook.__code__.replace(co_filename=SKIPPED_BY_DYNAMO)
        sys.addaudithook(hook)

    def _see(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith("socket."):
            address, binds = arguments[1], event == "socket.bind"
            if not isinstance(address, tuple):
                self._see_path(address, binds)
            elif address[1]:
                self._send(f"port {address[1]}", binds)
        elif event == "open":
            if not arguments[2] & os.O_APPEND:
                self._see_path(arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event in CHANGES:
            # With a folder's descriptor, which comes last, a name is not relative to the working directory.
            if not (event in ("os.remove", "os.rmdir") and arguments[-1] != -1):
                for position in CHANGES[event]:
                    self._see_path(arguments[position], True)
        else:
            creates = event == "os.mkdir" and not access(arguments[0], os.F_OK)
            self._see_path(arguments[0], creates, is_folder=True)

    def _see_child(self) -> None:
        if "PYTEST_CURRENT_TEST" in os.environ and (CHILDREN, True) not in self._sent:
            files = (frame.f_code.co_filename for frame, _ in walk_stack(None))
            if not any(map(HARMLESS_STARTERS.search, files)):
                self._send(CHILDREN, True)

    def _see_path(self, given: Any, changes: bool, *, is_folder: bool = False) -> None:
        if isinstance(given, int) or given in (None, ":memory:"):
            return
        path = normpath(join(getcwd(), os.fsdecode(given)))
        name = path.removeprefix(self._root)
        is_near = name != path or (
            path.startswith(self._temporary) and path.count("/", len(self._temporary)) <= 1
        )
        is_ours = path.startswith(self._results) and not self._root.startswith(self._results)
        if not is_near or is_ours or MADE_TO_SHARE.search(name):
            return
        if not (changes or is_folder):
            with contextlib.suppress(OSError):  # native code or a child process may have written it
                changes = stat(path).st_mtime >= self._began
        self._send(ascii(name)[1:-1], changes)

    def _send(self, name: str, changed: bool) -> None:
        if (name, changed) not in self._sent:
            self._sent.add((name, changed))
            self._frames.send("touched", name=name, changed=changed)
