"""Turns this process into `python -m pytest PATHS`, with plugins that pick a file and report its tests."""

import faulthandler
import importlib.util
import json
import os
import sys
from typing import NoReturn

import pytest

from .capture_files import moved_aside
from .claiming_loop import ClaimingLoop
from .collection import Collector
from .dynamo import DynamoRecorder
from .environment import apply_changes
from .folders import as_seen_here
from .frames import FrameWriter
from .gpu_marker import GpuMarker
from .import_effects import ImportEffects
from .import_log import ImportLog
from .listing import Lister
from .narrowing import Narrowing, as_argument
from .options import RunOptions
from .preload_guard import PreloadGuard
from .processes import skip_native_destructors
from .properties import Properties
from .quick_start import QuickStart
from .ranks.plugin import RankPlugin
from .reporter import Reporter
from .signals import DUMP_STACK
from .streams import Streams
from .task import Task, parts_of
from .threads import ThreadShare
from .touches import Touches
from .usage import OwnUsage
from .witness import Witness

SEED_VARIABLE = "GPULANE_SEED"


def main(arguments: list[str]) -> NoReturn:
    with open(int(arguments[0])) as file:
        order = json.load(file)
    for file in order["files"]:
        os.set_inheritable(file, False)
    run(Task(**order["task"]), order["mark"], order["files"], None)


def run(
    task: Task, mark: str, files: list[int], effects: ImportEffects | None, start: QuickStart | None = None
) -> NoReturn:
    apply_changes(task.env)
    frames = FrameWriter(moved_aside(1), mark)
    faulthandler.enable(frames.descriptor)
    faulthandler.register(DUMP_STACK, frames.descriptor)
    seed = _reseed()
    sharing = [ThreadShare(task.threads), OwnUsage(frames)] if task.threads else []
    if task.shares:
        Touches(frames, task.log).watch()

    def go_fresh(reason: str, module: str | None) -> None:
        if frames.in_owner:
            frames.send("exit-facts", facts={"needs_fresh": reason, "conflict": module})
            os._exit(0)

    def too_late(reason: str) -> None:
        frames.send("went-fresh", reason=reason, late=True)

    guard = PreloadGuard(effects, go_fresh, None if task.paths else too_late) if effects else None
    roots, found, named = (list(map(as_seen_here, paths)) for paths in (task.roots, *_files(task)))
    arguments = [*map(as_argument, roots or [*named, *found]), *task.args]
    _pose_as_pytest(arguments)
    plugins = [
        Streams(files, frames),
        RunOptions(task, frames),
        Properties(frames),
        *sharing,
        *_plugins(task, frames, seed, guard),
    ]
    if task.rank is not None:
        plugins.insert(0, RankPlugin(task.log, task.rank, frames))
    if not task.listing:
        plugins.append(Narrowing(roots, found, named))
    if start:
        start.install(task.file)
    plugins += filter(None, [start, guard, ImportLog(task, frames) if task.learning else None])
    status = int(pytest.main(list(arguments), plugins=list(plugins)))
    frames.send("exit-facts", facts={"pytest_status": status})
    if task.threads and status == 0:
        frames.send("own-usage", facts={"exiting": True})
    if task.listing:  # no test has run, and torch's would keep the whole job waiting
        skip_native_destructors()
    sys.exit(status)


def _files(task: Task) -> tuple[list[str], list[str]]:
    """Returns the files that pytest is to find by itself, and the files and node ids that it is given."""
    if task.paths:
        return [], task.paths
    found, named = [], []
    for part in {part.file: part for part in parts_of(task)}.values():
        given = [f"{part.file}::{name}" for name in part.select] or [part.file] * part.named
        named += given
        found += [] if given else [part.file]
    return found, named


def _plugins(task: Task, frames: FrameWriter, seed: int | None, guard: PreloadGuard | None) -> list[object]:
    if task.listing:
        return [Lister(frames, guard)]
    if task.paths:
        from .multi_file import MultiFileReporter

        return [MultiFileReporter(task, frames, guard)]
    dynamo = DynamoRecorder() if task.graph_breaks else None
    collector = Collector(task, frames, seed, guard)
    loop = ClaimingLoop(task, frames) if task.claims else None
    return [
        collector,
        Reporter(collector.files_of, frames, dynamo),
        Witness(frames),
        *([GpuMarker(task)] if task.gpus_marker else []),
        *filter(None, [dynamo, loop]),
    ]


def _reseed() -> int | None:
    """Seeds torch and numpy, or forked children would all draw the same numbers. `random` reseeds itself."""
    torch, numpy_random = sys.modules.get("torch"), sys.modules.get("numpy.random")
    if not (torch or numpy_random):
        return None
    given = os.environ.get(SEED_VARIABLE, "")
    seed = int(given) % (1 << 32) if given.isdecimal() else int.from_bytes(os.urandom(4), "big")
    if torch:
        torch.default_generator.manual_seed(seed)
    if numpy_random:
        numpy_random.seed(seed)
    return seed


def _pose_as_pytest(arguments: list[str]) -> None:
    """Sets `__main__` and `sys.argv` as pytest has them. `spawn` and some tests read them."""
    spec = importlib.util.find_spec("pytest.__main__")
    assert spec is not None
    main_module = importlib.util.module_from_spec(spec)
    main_module.__name__ = "__main__"
    sys.modules["gpulane_worker.launch"] = sys.modules["__main__"]  # still running, so keep it alive
    sys.modules["__main__"] = main_module
    sys.argv[:] = [str(spec.origin), *arguments]
    sys.orig_argv[:] = [sys.executable, "-m", "pytest", *arguments]
