"""Starts a build, and reads its queue item and its growing log."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO

from gpulane.clients.jenkins.address import Address
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.replies import Named, Reply
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError
from gpulane.util.spelling import suggestion

_QUEUE_ITEM = re.compile(r"/queue/item/([0-9]+)/?$")
_CHUNK = 1 << 16


class _Property(Reply):
    parameter_definitions: list[Named] = []


class _Build(Reply):
    number: int
    queue_id: int | None = None


class _Job(Reply):
    buildable: bool = False
    property: list[_Property] = []
    jobs: list[Named] | None = None
    builds: list[_Build] = []


class QueueItem(Reply):
    why: str | None = None
    cancelled: bool = False
    executable: _Build | None = None


def start_build(controller: Controller, job: Address, parameters: Mapping[str, str]) -> int:
    """Starts a build, and returns the id of its queue item. It asks once, however that ends."""
    known = _parameters_of(controller, job)
    if unknown := [name for name in parameters if name not in known]:
        # Jenkins would drop it in silence, and build with the default.
        raise InputError(f"{job.name} has no parameter {unknown[0]}; {suggestion(unknown[0], known)}")
    controller.fetch_crumb()
    unsure = f"The build may have started, so it was not asked for again. Look at {job.job_url}"
    try:
        location = controller.post(job.job_url + ("buildWithParameters" if known else "build"), parameters)
    except ServiceError as error:
        action = unsure if error.cause == "network" else "No build was started."
        raise ServiceError(error.cause, error.summary, action=action) from None
    if item := _QUEUE_ITEM.search(location):
        return int(item[1])
    raise ServiceError(None, f"Jenkins named no queue item for {job.name}", action=unsure)


def _parameters_of(controller: Controller, job: Address) -> list[str]:
    tree = "buildable,property[parameterDefinitions[name]],jobs[name]{0,10}"
    described = controller.get(f"{job.job_url}api/json", _Job, tree=tree)
    if described is None:
        raise InputError(
            f"{job.job_url}: no such job. A slash in a branch's name is written %2F. "
            f"If the job is only hidden, {controller.access_advice()}"
        )
    if described.jobs is not None:
        inside = ", ".join(inner.name for inner in described.jobs) or "none yet"
        raise InputError(f"{job.name} is a folder or a multibranch project; name a job inside it ({inside})")
    if not described.buildable:
        raise InputError(f"{job.name} is disabled; enable it at {job.job_url}")
    return [parameter.name for entry in described.property for parameter in entry.parameter_definitions]


def read_queue_item(controller: Controller, job: Address, item: int) -> QueueItem:
    url = f"{job.root}queue/item/{item}/api/json"
    if found := controller.get(url, QueueItem, tree="why,cancelled,executable[number]"):
        return found
    # Jenkins forgets an item when it restarts, and five minutes after the item has left the queue.
    described = controller.get(f"{job.job_url}api/json", _Job, tree="builds[number,queueId]") or _Job()
    for build in described.builds:
        if build.queue_id == item:
            return QueueItem(executable=build)
    raise ServiceError(None, f"queue item {item} is gone, and no build of {job.name} came of it")


class GrowingLog:
    def __init__(self, controller: Controller, build: Address) -> None:
        self._controller = controller
        self._url = f"{build.url}logText/progressiveText"
        self._offset = 0
        self.complete = False

    def read(self) -> Iterator[bytes]:
        """Yields the new text. It goes through a file, so that a broken download shows nothing twice."""
        with tempfile.SpooledTemporaryFile(1 << 20) as spool:
            self._controller.retrying(lambda: self._download(spool))
            spool.seek(0)
            yield from iter(lambda: spool.read(_CHUNK), b"")

    def _download(self, spool: IO[bytes]) -> None:
        spool.seek(0)
        spool.truncate()
        with self._controller.open(self._url, start=self._offset) as response:
            # The offset counts the bytes of Jenkins' file, which are not those that it sends.
            size = response.headers.get("X-Text-Size", "")
            if not size.isdecimal():
                raise ServiceError(None, f"{self._url} did not say how long the log is (X-Text-Size)")
            spool.writelines(response.iter_content(_CHUNK))
        self._offset = int(size)
        self.complete = response.headers.get("X-More-Data", "").lower() != "true"
