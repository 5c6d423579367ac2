"""Reads stages and parallel branches from the Blue Ocean plugin."""

from itertools import count
from urllib.parse import quote

from gpulane.clients.jenkins.address import Address
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.outline import LogPart, Stage, is_command
from gpulane.clients.jenkins.replies import Reply, ending_of
from gpulane.model.remote import WENT_WRONG, Ending
from gpulane.util.retry import ServiceError

_PAGE = 1000
_MAX_PAGES = 100


class _Edge(Reply):
    id: str


class _BlueNode(Reply):
    """A stage, branch or step. One that only an earlier build reached has no state."""

    id: str
    display_name: str
    state: str | None = None
    result: str | None = None
    type: str | None = None
    duration_in_millis: int | None = None
    first_parent: str | None = None
    edges: list[_Edge] = []

    @property
    def ending(self) -> Ending:
        word = self.result if self.state == "FINISHED" else self.state
        return ending_of(word or "SKIPPED")


def from_blue_ocean(controller: Controller, build: Address) -> list[Stage]:
    job = "".join(f"pipelines/{quote(name, safe='')}/" for name in build.job)
    base = f"{build.root}blue/rest/organizations/jenkins/{job}runs/{build.build}/nodes/"
    nodes = _all_pages(controller, base)
    parents = _enclosing(nodes)
    stages: list[Stage] = []
    claimed: set[str] = set()
    # Inner ones come later in the list. They go first, since a stage may list its branches' steps as its own.
    for node in reversed(nodes):
        url = f"{base}{quote(node.id)}/"
        steps = _all_pages(controller, f"{url}steps/") if node.ending in WENT_WRONG else []
        failed = [step for step in steps if step.ending in WENT_WRONG and step.id not in claimed]
        claimed.update(step.id for step in failed)
        commands = (step.id for step in failed if step.ending == "failed" and is_command(step.display_name))
        stage = Stage(
            id=node.id,
            parent=parents.get(node.id),
            name=node.display_name,
            ending=node.ending,
            seconds=(node.duration_in_millis or 0) / 1000,
            link=f"{url}log/",
            log=(LogPart(f"{url}log/"),),
            own_failure=bool(failed),
            failed_commands=tuple(commands),
        )
        stages.append(stage)
    return stages[::-1]


def _all_pages(controller: Controller, url: str) -> list[_BlueNode]:
    """Reads pages until an empty one, since the controller may give less than is asked."""
    nodes: list[_BlueNode] = []
    for pages in count():
        page = controller.get(url, list[_BlueNode], start=len(nodes), limit=_PAGE)
        if not page or (nodes and page[0].id == nodes[0].id):
            break
        if pages == _MAX_PAGES:
            raise ServiceError(None, f"{url} lists more than {len(nodes):,} entries")
        nodes += page
    return nodes


def _enclosing(nodes: list[_BlueNode]) -> dict[str, str]:
    """Maps each node to the one around it. Blue Ocean says only what comes before a node."""
    types = {node.id: node.type for node in nodes}
    parents: dict[str, str] = {}
    for node in nodes:
        before = node.first_parent
        if node.type is None and (len(node.edges) > 1 or node.id.endswith("-synthetic")):
            parents.update({edge.id: node.id for edge in node.edges})  # old versions give only the edges
        elif before and "PARALLEL" in (node.type, types.get(before)):
            parents[node.id] = before
        elif before and before in parents:
            parents[node.id] = parents[before]
    return parents
