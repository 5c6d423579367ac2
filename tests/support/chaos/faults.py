"""The faults. Each says whether it hit anything."""

import contextlib
import errno
import shutil
import signal
import time

import docker.errors
import psutil

from support.chaos.checks import stored_results


def _worker_processes(world):
    """The workers and their fork servers, and then the test processes under those."""
    parents = {}
    for process in world.processes():
        with contextlib.suppress(psutil.Error):
            if any(word.endswith("worker/launch.py") for word in process.cmdline()[:2]):
                parents[process] = process.ppid()

    def children_of(processes):
        pids = {process.pid for process in processes}
        return [process for process, parent in parents.items() if parent in pids]

    below = children_of(parents)
    workers = [process for process in parents if process not in below]
    fork_servers = children_of(workers)
    return [*workers, *fork_servers], children_of(fork_servers)


def _kill_one(chance, command, find):
    while command.poll() is None:
        if victims := find():
            with contextlib.suppress(psutil.Error):
                victim = chance.choice(victims)
                if victim.status() != psutil.STATUS_ZOMBIE:
                    victim.kill()
                    return True
    return False


def kill_test_process(world, chance, command):
    return _kill_one(chance, command, lambda: _worker_processes(world)[1])


def kill_fork_server(world, chance, command):
    return _kill_one(chance, command, lambda: _worker_processes(world)[0])


def _signal(command, number):
    command.send_signal(number)
    return command.wait(60) in (-number, 128 + number)


def kill_supervisor(world, chance, command):
    return _signal(command, signal.SIGKILL)


def terminate_supervisor(world, chance, command):
    return _signal(command, signal.SIGTERM)


def kill_container(world, chance, command):
    api, remove = world.engine.api, chance.random() < 0.5
    while command.poll() is None:
        for container in api.containers():
            with contextlib.suppress(docker.errors.APIError):  # it has just ended
                api.remove_container(container, force=True) if remove else api.kill(container)
                return True
        time.sleep(0.01)
    return False


def fill_disk(world, chance, command, *, again=False):
    """Until the command ends. `again` also takes whatever room is freed."""
    filler = world.disk / "filler"
    with filler.open("wb", buffering=0) as file:
        fill(file)
        while command.poll() is None:
            time.sleep(0.001)
            if again:
                fill(file)
    filler.unlink()
    return True


def keep_disk_full(world, chance, command):
    return fill_disk(world, chance, command, again=True)


def fill(file):
    try:
        while file.write(bytes(1 << 20)):
            pass
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def _pick(chance, shard, *patterns):
    paths = sorted(path for pattern in patterns for path in shard.out.glob(pattern) if path.stat().st_size)
    return chance.choice(paths) if paths else None


def _cut(chance, path):
    if path:
        content = path.read_bytes()
        line_ends = [0, *(index + 1 for index, byte in enumerate(content[:-1]) if byte == 10)]
        anywhere = chance.randrange(len(content))
        path.write_bytes(content[: chance.choice([anywhere, anywhere, chance.choice(line_ends)])])
    return path is not None


def truncate_attempt(chance, shard):
    return _cut(chance, _pick(chance, shard, "attempts/*"))


def truncate_other_file(chance, shard):
    return _cut(chance, _pick(chance, shard, "plan.json", "run.json", "junit.xml"))


def damage_attempt(chance, shard):
    """Zeroes a stretch, as a machine that loses power may."""
    if path := _pick(chance, shard, "attempts/*"):
        content = bytearray(path.read_bytes())
        start = chance.randrange(len(content))
        content[start : start + 200] = bytes(len(content[start : start + 200]))
        path.write_bytes(content)
    return path is not None


def copy_results(chance, shard):
    """As a repeated download leaves them: in another folder or beside the first, and perhaps cut short."""
    if not stored_results(shard.out):
        return False
    # `--resume DIR` mends only DIR/attempts, so a damaged file anywhere else rightly stays `unknown`.
    nested = chance.random() < 0.5 and not any(
        0 in path.read_bytes() for path in shard.out.glob("attempts/*")
    )
    folder = shard.out / f"copy-{chance.getrandbits(32)}" if nested else shard.out / "attempts"
    folder.mkdir(exist_ok=True)
    for path in sorted(shard.out.glob("attempts/*")):
        copy = shutil.copy(path, folder / f"{chance.getrandbits(32)}-{path.name}")
        if path.stat().st_size and chance.random() < 0.3:
            _cut(chance, copy)
    return True


def drop_shard(chance, shard):
    if held_results := bool(stored_results(shard.out)):
        shutil.rmtree(shard.out)
    return held_results


DURING_A_RUN = {
    "kill a test process": kill_test_process,
    "kill the fork server": kill_fork_server,
    "SIGKILL gpulane": kill_supervisor,
    "SIGTERM gpulane": terminate_supervisor,
    "kill the container": kill_container,
    "fill the disk": fill_disk,
    "keep the disk full": keep_disk_full,
}
TO_THE_FILES = {
    "truncate an attempt": truncate_attempt,
    "truncate another file": truncate_other_file,
    "damage an attempt": damage_attempt,
    "copy a shard": copy_results,
    "drop a shard": drop_shard,
}
RUN_TWICE = "run a shard twice"
KINDS = (*DURING_A_RUN, *TO_THE_FILES, RUN_TWICE)
NEED_A_DISK = ("fill the disk", "keep the disk full")
NEED_AN_ENGINE = ("kill the container",)
