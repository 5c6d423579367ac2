"""Fetches a build for triage."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from urllib.parse import quote

from gpulane.clients.jenkins.address import Address, parse_address
from gpulane.clients.jenkins.blue_ocean import from_blue_ocean
from gpulane.clients.jenkins.cases import read_cases
from gpulane.clients.jenkins.client import Controller, MissingError, RefusedError
from gpulane.clients.jenkins.graph_view import from_graph_view
from gpulane.clients.jenkins.outline import LogPart, Stage, as_jobs
from gpulane.clients.jenkins.replies import Reply, build_ending
from gpulane.clients.jenkins.stage_view import from_stage_view
from gpulane.model.remote import WENT_WRONG, Ending, RemoteBuild, RemoteJob
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError

_FIELDS = "number,result,building,duration,actions[revision[hash,pullHash],lastBuiltRevision[SHA1]]"
# The console mixes the branches' output, so only these give each its own log.
_PLUGINS = (("Graph View", from_graph_view), ("Blue Ocean", from_blue_ocean), ("Stage View", from_stage_view))


class _Revision(Reply):
    hash: str | None = None
    pull_hash: str | None = None


class _Action(Reply):
    revision: _Revision | None = None
    last_built_revision: dict[str, object] | None = None


class Status(Reply):
    number: int
    result: str | None = None
    building: bool = False
    duration: int = 0
    actions: list[_Action | None] = []


def read_status(controller: Controller, address: Address) -> Status:
    if address.build is None:
        raise InputError(f"{address.url}: names a job, not a build; add its number, or lastCompletedBuild")
    status = controller.get(f"{address.url}api/json", Status, tree=_FIELDS)
    if status is None:
        raise InputError(
            f"{address.url}: no such build. It may have been discarded. "
            f"If it is only hidden, {controller.access_advice()}"
        )
    return status


def fetch_build(controller: Controller, address: Address, own_url: str = "") -> RemoteBuild:
    """Fetches a build. `own_url` is that of the build in which this process runs, if any."""
    status = read_status(controller, address)
    build = address.at(status.number)  # `lastBuild` may be another one by the next request
    stages, notes = _read_stages(controller, build)
    ending = build_ending(status.result, status.building)
    if ending == "running" and _is_own(build, own_url):
        ending = _ending_so_far(status, stages)
        if ending != "running":
            stages = [stage for stage in stages if stage.ending != "running"]
    try:
        cases, gaps = read_cases(controller, build, {stage.id: stage.name for stage in stages}), []
    except ServiceError as error:
        cases, gaps = [], [f"has a test report that could not be read: {error.summary}"]
    green = cache(partial(_last_green, controller, build))
    console = Stage(
        id="",
        name=build.name,
        ending=ending,
        seconds=status.duration / 1000,
        link=f"{build.url}consoleFull",
        log=(LogPart(f"{build.url}consoleText"),),
    )
    return RemoteBuild(
        name=build.name,
        ending=ending,
        url=build.url,
        jobs=tuple(_job(controller, build, stage, green) for stage in stages),
        whole=_job(controller, build, console, green),
        cases=tuple(cases),
        gaps=tuple(gaps),
        commit=_commit(status),
        notes=tuple(notes),
    )


def _read_stages(controller: Controller, build: Address) -> tuple[list[Stage], list[str]]:
    notes: list[str] = []
    for plugin, read in _PLUGINS:
        try:
            if stages := read(controller, build):
                return as_jobs(stages), notes
        except (ServiceError, RefusedError) as error:
            notes.append(f"The {plugin} plugin was passed over: {error}.")
    return [], notes


def _is_own(build: Address, own_url: str) -> bool:
    try:
        return parse_address(own_url) == build
    except InputError:
        return False


def _ending_so_far(status: Status, stages: Sequence[Stage]) -> Ending:
    """Returns the result so far of a build that triages itself in `post`. It is never `passed` yet."""
    if sum(stage.ending == "running" for stage in stages) > 1:
        return "running"
    if (ending := build_ending(status.result, building=False)) in WENT_WRONG:
        return ending
    return "failed" if any(stage.ending in WENT_WRONG for stage in stages) else "running"


def _last_green(controller: Controller, build: Address) -> RemoteJob | None:
    """Returns the console of the job's last stable build. Jenkins' "successful" ones include the unstable."""
    status = controller.get(f"{build.at('lastStableBuild').url}api/json", Status, tree=_FIELDS)
    if status is None:
        return None
    green = build.at(status.number)
    read_log = partial(_read_log, controller, (LogPart(f"{green.url}consoleText"),))
    return RemoteJob(name=green.name, ending="passed", url=green.url, read_log=read_log)


def _job(
    controller: Controller, build: Address, stage: Stage, green: Callable[[], RemoteJob | None]
) -> RemoteJob:
    steps = stage.failed_commands if len(stage.failed_commands) > 1 else ()
    return RemoteJob(
        name=stage.name,
        ending=stage.ending,
        url=stage.link,
        read_log=partial(_read_log, controller, stage.log),
        message=stage.message,
        seconds=stage.seconds,
        commands=tuple(_command(controller, build, stage, step) for step in steps),
        last_green=green,
    )


def _command(controller: Controller, build: Address, stage: Stage, step: str) -> RemoteJob:
    page = f"{build.url}execution/node/{quote(step)}/log/"

    def read_log() -> Iterator[bytes]:
        with suppress(MissingError):  # a step that printed nothing has no log
            yield from controller.stream(f"{page}logText/progressiveText", start=0)

    return RemoteJob(name=stage.name, ending="failed", url=f"{page}?consoleFull", read_log=read_log)


def _read_log(controller: Controller, parts: Sequence[LogPart]) -> Iterator[bytes]:
    for part in parts:
        last = b"\n"
        for chunk in controller.stream(part.url) if part.url else ():
            last = chunk or last
            yield chunk
        if not last.endswith(b"\n"):
            yield b"\n"
        if part.error:
            yield f"{part.error}\n".encode(errors="replace")


def _commit(status: Status) -> str | None:
    """Returns the built commit, or None in doubt: the git plugin also lists libraries and other checkouts."""
    actions = [action for action in status.actions if action]
    for action in actions:
        if action.revision:
            return action.revision.pull_hash or action.revision.hash
    commits = {action.last_built_revision.get("SHA1") for action in actions if action.last_built_revision}
    commit = commits.pop() if len(commits) == 1 else None
    return commit if isinstance(commit, str) else None
