"""Lists each job's `artifacts` in the report, and puts them beside it so that its links hold."""

import contextlib
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from gpulane.model.attempts import Attempt, KeptFile
from gpulane.model.phrases import listing
from gpulane.model.plan import Job
from gpulane.model.report import Report
from gpulane.report.builder import ReportHook
from gpulane.results.index import same_file
from gpulane.results.kept_files import is_plain_path
from gpulane.util import limits
from gpulane.util.files import replacing


class KeptFiles(ReportHook):
    def __init__(self, out: Path | None) -> None:
        """`out` is where the report will be written, if anywhere."""
        self._out, self._room = out, limits.KEPT_BYTES
        self._files: dict[str, dict[str, Path]] = defaultdict(dict)  # by job and name: the results folder

    def see_attempts(self, job: Job, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            names = (record.file for record in attempt.records if isinstance(record, KeptFile))
            self._files[job.id] |= dict.fromkeys(
                filter(is_plain_path, names), Path(attempt.source).parent.parent
            )

    def finish(self, report: Report) -> Report:
        kept, elsewhere = {}, []
        for job in sorted(report.jobs, key=lambda job: job.verdict == "passed"):
            files = self._files[job.id]
            kept[job.id] = tuple(name for name in sorted(files) if self._bring(name, files[name]))
            elsewhere += [job.id] if len(kept[job.id]) < len(files) else []
        jobs = tuple(replace(job, artifacts=kept[job.id] or UNSET) for job in report.jobs)
        note = f"Some artifacts are only in their job's own results folder: {listing(elsewhere, 6)}."
        return replace(report, jobs=jobs, notes=(*report.notes, note) if elsewhere else report.notes)

    def _bring(self, name: str, results: Path) -> bool:
        """Says whether the file lies beside the report, once it has been copied there if need be."""
        source = results / name
        with contextlib.suppress(OSError):
            # The code under test made this folder, and a link in it could name any file of this machine.
            if not source.is_file() or source.resolve() != results.resolve() / name:
                return False
            if self._out is None or same_file(source, self._out / name):
                return True
            if (size := source.stat().st_size) <= self._room:
                with source.open("rb") as file, replacing(self._out / name) as copy:
                    shutil.copyfileobj(file, copy)
                self._room -= size
                return True
        return False
