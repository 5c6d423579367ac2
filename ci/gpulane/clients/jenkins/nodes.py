"""Lists a controller's nodes, and takes one offline."""

from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.replies import Named, Reply
from gpulane.model.labels import jenkins_expression
from gpulane.model.remote import Node
from gpulane.util.retry import ServiceError

_FIELDS = "computer[displayName,offline,temporarilyOffline,numExecutors,assignedLabels[name]]"


class _Computer(Reply):
    display_name: str
    offline: bool
    temporarily_offline: bool
    num_executors: int = 1
    assigned_labels: list[Named] = []
    java_class: str = msgspec.field(name="_class", default="")


class _Computers(Reply):
    computer: list[_Computer]


def list_nodes(controller: Controller) -> list[Node]:
    """Lists the nodes, without the built-in one."""
    listing = controller.get(f"{controller.root}computer/api/json", _Computers, tree=_FIELDS)
    if listing is None:
        raise ServiceError(None, f"{controller.root} lists no nodes", action="Check JENKINS_URL.")
    return [
        Node(
            name=node.display_name,
            labels=tuple(label.name for label in node.assigned_labels if label.name != node.display_name),
            takes_jobs=not node.offline and not node.temporarily_offline and node.num_executors > 0,
            taken_offline=node.temporarily_offline,
        )
        for node in listing.computer
        if not node.java_class.endswith("MasterComputer")
    ]


def take_offline(controller: Controller, node: str, reason: str) -> None:
    """Takes a node offline; running builds go on. Unlike `toggleOffline`, this is safe to repeat."""
    url = f"{controller.root}computer/{quote(node, safe='')}/changeOfflineCause"
    controller.fetch_crumb()
    controller.retrying(lambda: controller.post(url, {"offlineMessage": reason}))
    # A sign-in page also answers a POST with a redirect.
    if not any(listed.name == node and listed.taken_offline for listed in list_nodes(controller)):
        raise ServiceError(None, f"{node} is still online, though Jenkins accepted the request")


class _Providers(Reply):
    nodes: list[object] | None = None  # offline ones too
    clouds: list[object] | None = None


def nobody_has(controller: Controller, labels: Sequence[str]) -> bool:
    """Tells whether it is certain that no node has all these labels, and that no cloud can start one."""
    expression = quote(jenkins_expression(labels), safe="")
    url = f"{controller.root}label/{expression}/api/json"
    found = controller.get(url, _Providers, tree="nodes[nodeName],clouds[name]")
    return found == _Providers([], [])
