"""Lists a job's recent builds, and downloads the files that they archived."""

from urllib.parse import quote

from gpulane.clients.jenkins.address import Address
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.replies import Reply
from gpulane.util.data import Data
from gpulane.util.limits import HISTORY_ARTIFACT

_FIELDS = "number,timestamp,artifacts[relativePath]"


class PastBuild(Data, frozen=True, kw_only=True):
    number: int
    started: float  # Unix time
    artifacts: tuple[str, ...]


class _Artifact(Reply):
    relative_path: str


class _Build(Reply):
    number: int
    timestamp: int = 0
    artifacts: list[_Artifact] = []


class _Job(Reply):
    builds: list[_Build] = []


def recent_builds(controller: Controller, address: Address, limit: int) -> list[PastBuild]:
    """Lists a job's builds, newest first: at most 100, and none if the job does not exist."""
    tree = f"builds[{_FIELDS}]{{0,{limit}}}"
    job = controller.get(f"{address.job_url}api/json", _Job, tree=tree) or _Job()
    return [
        PastBuild(
            number=build.number,
            started=build.timestamp / 1000,
            artifacts=tuple(artifact.relative_path for artifact in build.artifacts),
        )
        for build in job.builds
    ]


def download_artifact(
    controller: Controller, address: Address, number: int, path: str, limit: int = HISTORY_ARTIFACT
) -> bytes | None:
    """Downloads an artifact, or returns None if it is gone. Over `limit` bytes raises ServiceError."""
    return controller.download(f"{address.at(number).url}artifact/{quote(path)}", limit)
