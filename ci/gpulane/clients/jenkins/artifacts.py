"""Lists a job's recent builds, and downloads the files that they archived."""

from urllib.parse import quote

import msgspec

from gpulane.clients.jenkins.address import Address
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.replies import Reply
from gpulane.util.limits import HISTORY_ARTIFACT

_FIELDS = "number,timestamp,artifacts[relativePath]"


class _Artifact(Reply):
    relative_path: str


class PastBuild(Reply):
    number: int
    timestamp: int = 0  # Unix time, in milliseconds
    files: list[_Artifact] = msgspec.field(name="artifacts", default_factory=list)

    @property
    def artifacts(self) -> tuple[str, ...]:
        return tuple(file.relative_path for file in self.files)


class _Job(Reply):
    builds: list[PastBuild] = []


def recent_builds(controller: Controller, address: Address, limit: int) -> list[PastBuild]:
    """Lists a job's builds, newest first: at most 100, and none if the job does not exist."""
    tree = f"builds[{_FIELDS}]{{0,{limit}}}"
    return (controller.get(f"{address.job_url}api/json", _Job, tree=tree) or _Job()).builds


def download_artifact(
    controller: Controller, address: Address, number: int, path: str, limit: int = HISTORY_ARTIFACT
) -> bytes | None:
    """Downloads an artifact, or returns None if it is gone. Over `limit` bytes raises ServiceError."""
    return controller.download(f"{address.at(number).url}artifact/{quote(path)}", limit)
