"""Stores a job's records. Those that a full disk refuses wait in memory, since they may hold a failure."""

import time
from collections import deque
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, BodyRecord, End, EndStatus, Fault, Manifest
from gpulane.model.findings import Evidence, Finding
from gpulane.model.root_causes import make_finding
from gpulane.results.attempts import AttemptWriter, logs_folder, read_attempt
from gpulane.results.folder import DiskReserve, is_disk_full


class Recorder:
    def __init__(self, out: Path, manifest: Manifest) -> None:
        self.out, self.logs = out, logs_folder(out, manifest)
        self._manifest = manifest
        self._writer: AttemptWriter | None = None
        self._waiting: deque[BodyRecord] = deque()
        self._status: EndStatus | None = None
        self._disk_error: OSError | None = None
        self._store()

    def append(self, record: BodyRecord) -> None:
        self._waiting.append(record)
        if self._disk_error is None:
            self._store()

    def check(self) -> None:
        """Raises the disk's error, if any. Call it at a moment when stopping the job loses nothing."""
        if self._disk_error:
            raise self._disk_error

    def end(self, status: EndStatus, reserve: DiskReserve) -> bool:
        """Ends the attempt, and says whether all is stored. No test is running now to use up the reserve."""
        self._status = status
        self._store()
        if self._disk_error:
            reserve.close()
            self._store()
        return self._disk_error is None

    def attempt(self) -> Attempt:
        """Returns the ended attempt, including the records that could not be stored."""
        stored = read_attempt(self._writer.path) if self._writer else None
        if self._disk_error is None:
            assert stored is not None
            return stored
        records = (*(stored.records if stored else ()), *self._waiting)
        attempt = unstored_attempt(self._manifest, self._disk_error, self.out, self._status or "finished")
        return replace(attempt, records=(*records, *attempt.records))

    def _store(self) -> None:
        self._disk_error = None
        try:
            writer = self._writer = self._writer or AttemptWriter(self.out, self._manifest)
            while self._waiting:
                writer.append(self._waiting[0])
                self._waiting.popleft()
            if self._status:
                writer.end(self._status)
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._disk_error = error


def unstored_attempt(
    manifest: Manifest, error: OSError, out: Path, status: EndStatus = "finished"
) -> Attempt:
    """Makes an attempt in memory, to report a disk that had no room even for the reason."""
    fault = Fault(step="run", finding=disk_full(error, out))
    end = End(status=status, ended=time.time(), records=0)
    return Attempt(manifest=manifest, records=(fault,), end=end, source=str(out))


def disk_full(error: OSError, out: Path) -> Finding:
    evidence = [Evidence(str(out), 0, str(error))]
    return make_finding("infra", "disk-full", "The disk that holds the results is full", evidence=evidence)
