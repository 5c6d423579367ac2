"""Reads stages and parallel branches from the Pipeline Graph View plugin."""

from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import quote

from gpulane.clients.jenkins.address import Address
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.outline import LogPart, Stage, is_command
from gpulane.clients.jenkins.replies import Reply, ending_of
from gpulane.model.remote import WENT_WRONG

# Where the plugin answers: today, until February 2026, and until May 2025.
_PATHS = ("stages", "pipeline-overview", "pipeline-console")


class _GraphNode(Reply):
    id: str
    name: str
    state: str
    total_duration_millis: int | None = None
    stage_id: str = ""  # only on steps
    title: str | None = None  # a step's kind, where `name` holds its arguments
    children: list["_GraphNode"] = []


class _GraphData(Reply):
    stages: list[_GraphNode] = []
    steps: list[_GraphNode] = []


class _Graph(Reply):
    data: _GraphData


def from_graph_view(controller: Controller, build: Address) -> list[Stage]:
    for path in _PATHS:
        if tree := controller.get(f"{build.url}{path}/tree", _Graph):
            return _stages(controller, f"{build.url}{path}", tree)
    return []


def _stages(controller: Controller, page: str, tree: _Graph) -> list[Stage]:
    failed_in: dict[str, list[_GraphNode]] = defaultdict(list)
    if any(ending_of(node.state) in WENT_WRONG or node.children for node in tree.data.stages):
        steps = controller.get(f"{page}/allSteps", _Graph) or _Graph(_GraphData())
        for step in steps.data.steps:
            if ending_of(step.state) in WENT_WRONG:
                failed_in[step.stage_id].append(step)

    def walk(nodes: list[_GraphNode], parent: str | None) -> Iterator[Stage]:
        for node in nodes:
            log = f"{page}/log?nodeId={quote(node.id)}"
            failed = (step for step in failed_in[node.id] if ending_of(step.state) == "failed")
            yield Stage(
                id=node.id,
                parent=parent,
                name=node.name,
                ending=ending_of(node.state),
                seconds=(node.total_duration_millis or 0) / 1000,
                link=log,
                log=(LogPart(log),),
                own_failure=bool(failed_in[node.id]),
                failed_commands=tuple(step.id for step in failed if is_command(step.title or step.name)),
            )
            yield from walk(node.children, node.id)

    return list(walk(tree.data.stages, None))
