"""Reads stages from the Stage View plugin (wfapi), which knows no branches and cuts logs to 10 KiB.

So the logs come from the steps themselves, and each failed command in a stage counts as a branch of it.
"""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote

import msgspec

from gpulane.clients.jenkins.address import Address
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.outline import LogPart, Stage, is_command
from gpulane.clients.jenkins.replies import Reply, ending_of
from gpulane.model.remote import WENT_WRONG
from gpulane.util.retry import ServiceError

_MAX_LISTED_STEPS = 100


class _Error(Reply):
    message: str | None = None
    type: str | None = None


class _Node(Reply):
    """The build, a stage or a step."""

    id: str
    name: str = ""
    status: str = ""
    duration_millis: int = 0
    error: _Error | None = None
    links: dict[str, object] = msgspec.field(name="_links", default_factory=dict)
    stages: list["_Node"] = []
    stage_flow_nodes: list["_Node"] = []

    @property
    def went_wrong(self) -> bool:
        return ending_of(self.status) in WENT_WRONG

    @property
    def message(self) -> str:
        """Returns the error as the console words it."""
        if self.error is None:
            return ""
        plain = self.error.type == "hudson.AbortException"
        return ": ".join(filter(None, ("ERROR" if plain else self.error.type, self.error.message)))


def from_stage_view(controller: Controller, build: Address) -> list[Stage]:
    run = controller.get(f"{build.url}wfapi/describe", _Node)
    nodes = run.stages if run else []
    steps = {node.id: _steps(controller, build, node) for node in nodes if node.went_wrong}
    thrown = {step.message for listed in steps.values() for step in listed if step.went_wrong}
    stages: list[Stage] = []
    earlier: set[str] = set()
    for node in nodes:
        stage = Stage(
            id=node.id,
            name=node.name,
            ending=ending_of(node.status),
            seconds=node.duration_millis / 1000,
            link=f"{build.url}console",
        )
        own = steps.get(node.id, [])
        # An error also shows on the stages around it, and on those that it kept from running.
        passed_on = node.message in thrown or (not own and node.message in earlier)
        if not node.went_wrong:
            stages.append(stage)
        elif node.message and passed_on and not any(step.went_wrong for step in own):
            stages.append(replace(stage, ending="skipped"))
        else:
            stages += _by_command(build, stage, own, node.message)
        earlier.add(node.message)
    return stages


def _steps(controller: Controller, build: Address, stage: _Node) -> list[_Node]:
    described = controller.get(f"{_node_url(build, stage)}wfapi/describe", _Node)
    if described is None or len(described.stage_flow_nodes) >= _MAX_LISTED_STEPS:
        raise ServiceError(None, f"it does not list all the steps of stage {stage.name}")
    return described.stage_flow_nodes


def _by_command(build: Address, stage: Stage, steps: list[_Node], message: str) -> Iterator[Stage]:
    groups = _failed_commands(steps)
    if not groups:
        said = any(step.message == message for step in steps)
        yield replace(stage, log=_log(build, steps), message="" if said else message)
    for group in groups:
        name = stage.name if len(groups) == 1 else f"{stage.name}, step {group[0].id}"
        link = f"{_node_url(build, group[0])}log/?consoleFull"
        ending = ending_of(group[0].status) if len(groups) > 1 else stage.ending
        own_id = stage.id if len(groups) == 1 else group[0].id
        yield replace(stage, id=own_id, name=name, ending=ending, link=link, log=_log(build, group))


def _failed_commands(steps: list[_Node]) -> list[list[_Node]]:
    """Groups each failed command with the steps that failed after it. Earlier ones stand apart."""
    failed = [step for step in steps if step.went_wrong]
    groups: list[list[_Node]] = []
    for step in failed if any(is_command(step.name) for step in failed) else ():
        if is_command(step.name) or not groups:
            groups.append([])
        groups[-1].append(step)
    return groups


def _log(build: Address, steps: list[_Node]) -> tuple[LogPart, ...]:
    return tuple(
        LogPart(
            f"{_node_url(build, step)}log/logText/progressiveText?start=0" if "log" in step.links else None,
            step.message,
        )
        for step in steps
    )


def _node_url(build: Address, node: _Node) -> str:
    return f"{build.url}execution/node/{quote(node.id)}/"
