"""Lists and reads the artifacts of Actions runs. Any pull request can upload one of any name."""

import io
import zipfile
import zlib
from collections.abc import Iterator

from gpulane.clients.github.client import Client
from gpulane.util import limits
from gpulane.util.data import Data
from gpulane.util.retry import ServiceError, retrying


class ArtifactRun(Data, frozen=True, kw_only=True):
    id: int = 0
    head_branch: str = ""
    head_sha: str = ""
    repository_id: int | None = None
    head_repository_id: int | None = None


class Artifact(Data, frozen=True, kw_only=True):
    id: int
    name: str
    size_in_bytes: int
    expired: bool
    workflow_run: ArtifactRun | None = None

    @property
    def from_fork(self) -> bool:
        """Tells whether a fork may have uploaded it. A fork's branch may well be called "main"."""
        run = self.workflow_run
        return run is None or run.repository_id is None or run.repository_id != run.head_repository_id


def named(client: Client, name: str, run: int | None = None) -> Iterator[Artifact]:
    """Yields the artifacts of this name, of one run or of all, newest first and a page at a time."""
    path = f"actions/runs/{run}/artifacts" if run else "actions/artifacts"
    listed = client.pages(path, Artifact, "artifacts", name=name)
    return (artifact for artifact in listed if not artifact.expired)


def read_files(client: Client, artifact: Artifact, *, limit: int) -> dict[str, bytes]:
    """Downloads and unpacks an artifact. `limit`, in bytes, bounds the archive and its contents.

    The names are the uploader's own, so they are never to be used as paths.
    """
    too_large = ServiceError(None, f"Artifact {artifact.id} holds more than {limits.shown(limit)}")
    if artifact.size_in_bytes > limit:
        raise too_large

    def download() -> io.BytesIO:
        archive = io.BytesIO()
        for chunk in client.download(f"actions/artifacts/{artifact.id}/zip"):
            archive.write(chunk)
            if archive.tell() > limit:
                raise too_large
        return archive

    try:
        with zipfile.ZipFile(retrying(download)) as zipped:
            members = [member for member in zipped.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > limit:
                raise too_large
            # zipfile unpacks the other kinds with no bound, whatever size they claim.
            if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
                raise zipfile.BadZipFile("it is not compressed with deflate")
            return {member.filename: zipped.open(member).read(limit) for member in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise ServiceError(None, f"Artifact {artifact.id} is not a readable archive: {error}") from None
