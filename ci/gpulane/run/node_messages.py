"""What the first node of a job and the others say to each other, through srun's input and output.

The first node sends a task a line, and an empty line to stop it. Tasks may hold secrets, so none is stored.
"""

from typing import Literal

import msgspec

from gpulane.model.attempts import Fault
from gpulane.util.data import Data

LOGS_VARIABLE = "_GPULANE_NODE_LOGS"  # tells gpulane that it serves the first node, and where to keep logs
STOP = b"\n"
_MARK = b"gpulane-node "


class Message(Data, frozen=True, omit_defaults=True):
    kind: Literal["ready", "fault", "failed", "stopped"]  # "failed": torchrun did
    fault: Fault | None = None
    output: str = ""


def encode(message: Message) -> bytes:
    return b"\n" + _MARK + msgspec.json.encode(message) + b"\n"


def decode(line: bytes) -> Message | None:
    """Returns None for whatever else a node prints."""
    return msgspec.json.decode(line[len(_MARK) :], type=Message) if line.startswith(_MARK) else None
