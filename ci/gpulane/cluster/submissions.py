"""The files in the results folder through which gpulane and its Slurm jobs know of each other.

A submission is stored before `sbatch` is called, under the name that its job gets, and deleted once the job
is accounted for. So a gpulane that is killed at any moment leaves enough to find its jobs again.
"""

import contextlib
import os
from pathlib import Path

import msgspec

from gpulane.model.findings import Finding
from gpulane.model.runs import Settings
from gpulane.util.data import Data
from gpulane.util.files import write_bytes

FOLDER = "slurm"
VARIABLE = "_GPULANE_SUBMISSION"  # tells a job its name, and that it is not to submit itself again
ARGUMENTS = "_GPULANE_ARGUMENTS"  # pytest's, from the command line. They may hold secrets, so are not stored
SUBMISSION, STARTED, ENDED, LOG = ".submission", ".started", ".ended", ".log"
_LOG_TAIL = 4096


class Submission(Data, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    plan: str
    work: str
    jobs: tuple[str, ...]
    prepares: bool = False
    settings: Settings = Settings()  # without pytest's arguments
    excluded: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # one for each earlier submission, on why it came to nothing
    abandoned: bool = False  # gpulane gave up on the controller, and reported that


class Ending(Data, frozen=True, kw_only=True, omit_defaults=True):
    """What a job says once it has recorded all its work, whatever the tests' verdict."""

    blocked: bool = False  # an image or a build failed
    fault: Finding | None = None  # of a node, so that another might do better
    node: str = ""


class Submissions:
    def __init__(self, out: Path) -> None:
        self.folder = out / FOLDER

    def path(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name}{suffix}"

    def write(self, submission: Submission) -> None:
        write_bytes(self.path(submission.name, SUBMISSION), msgspec.json.encode(submission))

    def read(self, name: str) -> Submission | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self.path(name, SUBMISSION).read_bytes(), type=Submission)
        return None

    def unsettled(self) -> list[Submission]:
        return list(filter(None, map(self.read, sorted(self.having(SUBMISSION)))))

    def having(self, suffix: str) -> set[str]:
        """Lists the names that have such a file. Asking for one by name would make NFS remember a miss."""
        with contextlib.suppress(OSError):
            return {name.removesuffix(suffix) for name in os.listdir(self.folder) if name.endswith(suffix)}
        return set()

    def end(self, name: str, ending: Ending) -> None:
        write_bytes(self.path(name, ENDED), msgspec.json.encode(ending))

    def ending(self, name: str) -> Ending | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self.path(name, ENDED).read_bytes(), type=Ending)
        return None

    def last_lines(self, name: str) -> list[str]:
        with contextlib.suppress(OSError), self.path(name, LOG).open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL))
            return list(filter(None, log.read().decode(errors="replace").splitlines()))[-3:]
        return []

    def settle(self, name: str) -> None:
        """Forgets a submission, but keeps its log. A job of that name that starts later does nothing."""
        for suffix in (SUBMISSION, STARTED, ENDED):
            self.path(name, suffix).unlink(missing_ok=True)
