"""Gets a branch's older records in one download, since a workflow's token has 1,000 requests an hour.

Each run uploads the records that its plan fetched. A branch's own run is trusted with these too.
"""

import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gpulane.clients.github import artifacts
from gpulane.clients.github.artifacts import Artifact
from gpulane.clients.github.client import Client
from gpulane.history.store.archive import DamagedError, StoredRun
from gpulane.history.store.names import SUFFIX
from gpulane.util.limits import HISTORY_ARTIFACT
from gpulane.util.retry import ServiceError

ARTIFACT_NAME = "gpulane-recent-runs"

_ByCommit = dict[tuple[str, str], dict[str, bytes]]  # by branch and commit


class FetchedRecords:
    """The records that the run `run` fetched. Nothing is requested before one is needed."""

    def __init__(self, client: Client, run: int) -> None:
        self._client, self._run = client, run

    def files_of(self, artifact: Artifact) -> dict[str, bytes]:
        """Returns an artifact's record from among these, or else downloads it."""
        uploaded, records = self._contents
        run = artifact.workflow_run
        found = records.get((run.head_branch, run.head_sha), {}) if run else {}
        # Ids grow with time. Several runs of one commit cannot be told apart.
        if artifact.id < uploaded and len(found) == 1:
            return found
        return artifacts.read_files(self._client, artifact, limit=HISTORY_ARTIFACT)

    @cached_property
    def _contents(self) -> tuple[int, _ByCommit]:
        with suppress(ServiceError):
            if artifact := next(artifacts.named(self._client, ARTIFACT_NAME, self._run), None):
                files = artifacts.read_files(self._client, artifact, limit=HISTORY_ARTIFACT)
                return artifact.id, _by_commit(files)
        return 0, {}


def _by_commit(files: dict[str, bytes]) -> _ByCommit:
    records: _ByCommit = defaultdict(dict)
    with tempfile.TemporaryDirectory(prefix="gpulane-history-") as scratch:
        for number, name in enumerate(name for name in files if name.endswith(SUFFIX)):
            path = Path(scratch, str(number))
            path.write_bytes(files[name])
            with suppress(DamagedError):
                origin = StoredRun(path).summary.origin
                records[origin.branch, origin.commit][name] = files[name]
    return records
