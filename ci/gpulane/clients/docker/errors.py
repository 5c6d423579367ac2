"""Reads the engine's errors, which come as text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import docker.errors
import urllib3.exceptions

from gpulane.util.retry import ServiceError

# In each list, the first match decides.
_DISK_FULL = ("disk-full", r"no space left on device|disk quota exceeded")
_TRANSFER_CAUSES = (
    _DISK_FULL,
    ("rate-limit", r"toomanyrequests|too many requests"),
    (
        "registry-auth",
        r"unauthorized|authentication required|no basic auth credentials|\bdenied:|access denied"
        r"|access to the resource is denied|403 forbidden|insufficient_scope",
    ),
    (
        "image-missing",
        r"manifest unknown|name unknown|no matching manifest|manifest for \S+ not found|: not found",
    ),
    (
        "network",
        r"connection (refused|reset)|timeout|timed out|deadline exceeded|no such host|\beof\b|broken pipe"
        r"|unreachable|no route to host|name resolution|server misbehaving|\btls\b|x509"
        r"|status:? (code )?5\d\d|bad gateway|service unavailable",
    ),
)
_CONTAINER_CAUSES = (
    _DISK_FULL,
    ("gpu-unavailable", r"select device driver|nvidia-container|/dev/kfd|/dev/dri/|cdi device"),
    ("workspace", r"bind source path does not exist"),
)
CHECK_SETTINGS = "Author or CI owner: check the image's `container` table in gpulane.toml."
_ACTIONS = {
    "workspace": "Machine owner: make that path exist where the engine runs. Or correct `container.mounts`.",
    None: CHECK_SETTINGS,
}


def transfer_cause(message: str) -> str | None:
    """The cause of a failed pull or push, read from the engine's message."""
    return _first_match(_TRANSFER_CAUSES, message)


def _first_match(causes: tuple[tuple[str, str], ...], message: str) -> str | None:
    return next((cause for cause, pattern in causes if re.search(pattern, message, re.IGNORECASE)), None)


def api_message(error: docker.errors.APIError) -> str:
    return str(error.explanation or error).strip()


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    """Turns whatever the docker package raises into ServiceError. `doing` completes "the engine cannot"."""
    try:
        yield
    except docker.errors.APIError as error:
        message = api_message(error)
        # A request that the engine finds wrong may come from the change under test.
        wrong = error.status_code == 400 or re.search(r"network \S+ not found", message)
        cause = _first_match(_CONTAINER_CAUSES, message) or (None if wrong else "container-runtime")
        summary = f"the container engine cannot {doing}: {message}"
        raise ServiceError(cause, summary, detail=message, action=_ACTIONS.get(cause)) from None
    except (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError) as error:
        cause = _first_match((_DISK_FULL,), str(error)) or "container-runtime"
        summary = f"the container engine did not answer when asked to {doing}"
        raise ServiceError(cause, summary, detail=str(error)) from None
