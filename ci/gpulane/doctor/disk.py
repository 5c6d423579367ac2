"""Checks that the disks have room to work."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpulane.doctor.checks import Check, CheckResult, host_finding, size_text, warning
from gpulane.gpus.discovery import check_timeout

# Only a disk that is as good as full blocks, since nothing tells how much a job will write.
FULL_BYTES = 16 << 20
FULL_INODES = 100
LOW_BYTES = 2 << 30


def disk_check(root: Path, out: Path | None, serves: tuple[str, ...]) -> Check:
    folders = [out or root, root, Path(os.environ.get("TMPDIR") or "/tmp")]
    run = partial(free_space, folders)
    return Check(name="disk", run=run, seconds=check_timeout(), hang_cause="workspace", serves=serves)


def free_space(folders: Sequence[Path], low: int = LOW_BYTES) -> CheckResult:
    outcome, seen = CheckResult(), set()
    for folder in map(Path.absolute, folders):
        existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        device, disk = existing.stat().st_dev, os.statvfs(existing)
        # Some network and FUSE file systems give no sizes.
        if device in seen or not disk.f_blocks or disk.f_flag & os.ST_RDONLY:
            continue
        seen.add(device)
        free = disk.f_bavail * disk.f_frsize
        no_inodes = disk.f_files > 0 and disk.f_favail < FULL_INODES
        if free >= low and not no_inodes:
            outcome.notes.append(f"disk: {size_text(free)} free at {folder}")
            continue
        left = f"{disk.f_favail} inodes" if no_inodes else size_text(free)
        summary = f"the disk that holds {folder} has only {left} free"
        finding = host_finding("disk-full", summary, key="disk")
        outcome.findings.append(finding if no_inodes or free < FULL_BYTES else warning(finding))
    return outcome
