"""Reads history from the artifacts of recent Actions and Jenkins runs.

A pull request can upload any file, so a record counts as a branch's only if the CI engine agrees.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from gpulane.engines.detect import detect_engine
from gpulane.history.store.archive import DamagedError, StoredRun
from gpulane.history.store.backends import HistoryStoreError, copies_folder
from gpulane.history.store.names import SUFFIX, name_of
from gpulane.model.history import HistoryPolicy, Origin
from gpulane.util.errors import InputError
from gpulane.util.files import write_bytes
from gpulane.util.limits import HISTORY_ARTIFACT
from gpulane.util.retry import ServiceError

ARTIFACT_NAME = "gpulane-history"
# Each costs a request, and a workflow's token has 1,000 an hour.
RUNS_PER_BRANCH = 20
RUNS_OF_THIS_CHANGE = 3
MOST_LISTED = 1000
_DONE = "done"


@dataclass(frozen=True)
class _Upload:
    key: str  # names its folder in the cache
    download: Callable[[], Mapping[str, bytes]]
    vouches_for: Callable[[Origin], bool]


class ArtifactStore:
    def __init__(self, location: str, policy: HistoryPolicy, branch: str | None) -> None:
        self.problems: list[str] = []
        engine, _, address = location.partition(":")
        self._uploads = partial(
            _from_github if engine == "github" else _from_jenkins, address, policy, branch
        )
        self._cache = copies_folder(f"{location} {os.environ.get('GITHUB_API_URL', '')} {branch or ''}")
        self._paths: dict[str, Path] = {}

    def files(self) -> list[str]:
        kept = set()
        try:
            for upload in self._uploads():
                kept.add(upload.key)
                self._paths.update({path.name: path for path in self._records(upload)})
        except (ServiceError, InputError, OSError) as error:
            if not self._paths:
                raise HistoryStoreError(str(error)) from None
            self.problems.append(f"only the newest records were read: {error}")
        else:
            for stale in (folder for folder in self._cache.iterdir() if folder.name not in kept):
                shutil.rmtree(stale, ignore_errors=True)
        return list(self._paths)

    def fetch(self, file: str) -> Path:
        return self._paths[file]

    def forget(self, file: str) -> None:
        shutil.rmtree(self._paths[file].parent, ignore_errors=True)

    def _records(self, upload: _Upload) -> list[Path]:
        folder = self._cache / upload.key
        if not (folder / _DONE).exists():
            try:
                files = upload.download()
            except ServiceError as error:
                if error.cause:
                    raise
                self.problems.append(f"an artifact was skipped: {error}")
                return []
            for data in (data for name, data in files.items() if name.endswith(SUFFIX)):
                self._keep(data, folder, upload)
            write_bytes(folder / _DONE, b"")
        return sorted(folder.glob(f"*{SUFFIX}"))

    def _keep(self, data: bytes, folder: Path, upload: _Upload) -> None:
        unchecked = folder / f"unchecked-{os.urandom(4).hex()}"
        write_bytes(unchecked, data)
        try:
            summary = StoredRun(unchecked).summary
            if not summary.origin.branch or upload.vouches_for(summary.origin):
                unchecked.replace(folder / name_of(summary))
            else:
                self.problems.append(f"a record in artifact {upload.key} is not of the branch that it names")
        except DamagedError as error:
            self.problems.append(f"a record in artifact {upload.key} is damaged, and was skipped: {error}")
        unchecked.unlink(missing_ok=True)


def _from_github(repo: str, policy: HistoryPolicy, branch: str | None) -> Iterator[_Upload]:
    from gpulane.clients.github import artifacts
    from gpulane.clients.github.client import Client
    from gpulane.history.fetched_records import FetchedRecords

    client = Client.from_env(os.environ, repo)
    own = detect_engine().context().head_branch
    taken: Counter[str] = Counter()
    fetched: FetchedRecords | None = None
    for artifact in islice(artifacts.named(client, ARTIFACT_NAME), MOST_LISTED):
        run = artifact.workflow_run
        if run is None or artifact.from_fork:
            continue
        is_base = run.head_branch == branch if branch else policy.trusts(run.head_branch)
        taken[run.head_branch] += 1
        most = RUNS_PER_BRANCH if is_base else RUNS_OF_THIS_CHANGE * (run.head_branch == own)
        if taken[run.head_branch] <= most:
            download: Callable[[], Mapping[str, bytes]]
            download = partial(artifacts.read_files, client, artifact, limit=HISTORY_ARTIFACT)
            if branch and is_base:
                if fetched:
                    download = partial(fetched.files_of, artifact)
                fetched = fetched or FetchedRecords(client, run.id)
            yield _Upload(str(artifact.id), download, partial(_is_at, run.head_branch, run.head_sha))
        if branch and taken[branch] >= RUNS_PER_BRANCH:
            return


def _is_at(branch: str, commit: str, origin: Origin) -> bool:
    return (origin.branch, origin.commit) == (branch, commit)


def _from_jenkins(url: str, policy: HistoryPolicy, branch: str | None) -> Iterator[_Upload]:
    from gpulane.clients.jenkins.address import Address, branch_job, parse_address
    from gpulane.clients.jenkins.artifacts import download_artifact, recent_builds
    from gpulane.clients.jenkins.client import Controller

    own = parse_address(url)
    controller = Controller(own.root, os.environ)
    is_multibranch = detect_engine().context().multibranch or re.fullmatch(r"[PM]R-\d+.*", own.job[-1])
    branches = [branch] if branch else [name for name in policy.branches if "*" not in name]
    siblings = [own.sibling(name) for name in branches] if len(own.job) > 1 else []

    def vouches(address: Address, origin: Origin) -> bool:
        """Tells whether the job builds the record's branch. A plain job may build any branch."""
        return address.job[-1] == branch_job(origin.branch) or (address.job == own.job and not is_multibranch)

    def download(address: Address, number: int, paths: list[str]) -> dict[str, bytes]:
        files = {path: download_artifact(controller, address, number, path) for path in paths}
        return {path: data for path, data in files.items() if data is not None}

    for address in {one.job: one for one in (*siblings, own)}.values():
        for build in recent_builds(controller, address, RUNS_PER_BRANCH):
            if paths := [path for path in build.artifacts if path.endswith(SUFFIX)][:RUNS_PER_BRANCH]:
                name = f"{address.job[-1][:80]}_{build.number}_{build.timestamp / 1000:.0f}_{len(paths)}"
                key = re.sub(r"\W", "_", name)
                yield _Upload(key, partial(download, address, build.number, paths), partial(vouches, address))
