"""Pulls and pushes. Both can fail inside a stream that began with HTTP 200. Raises ServiceError."""

import contextlib
import json
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import docker.errors
from requests import HTTPError

from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.errors import api_message, engine_errors, transfer_cause
from gpulane.clients.registry.client import explain_refusal
from gpulane.clients.registry.credentials import Credentials
from gpulane.model.references import Reference
from gpulane.util.console import say
from gpulane.util.retry import ServiceError

Event = dict[str, Any]

_SILENCE_SECONDS = 900
_PROGRESS_SECONDS = 10
_LAYER_DONE = ("Pull complete", "Already exists", "Pushed", "Layer already exists", "Mounted from")


def remote_digest(engine: DockerEngine, reference: Reference, credentials: Credentials) -> str | None:
    """Asks the registry through the engine, which may have a proxy, mirror or certificate that we lack."""
    auth = credentials.for_engine()
    with engine_errors(f"look up {reference}"):
        try:
            answer = engine.api.inspect_distribution(str(reference), auth)  # type: ignore[no-untyped-call]
        except docker.errors.APIError as error:
            message = api_message(error)
            if transfer_cause(message) == "image-missing":
                return None
            raise ServiceError(transfer_cause(message) or "network", message, detail=message) from None
    return str(answer["Descriptor"]["digest"])


def _transfer(verb: str, engine: DockerEngine, reference: Reference, credentials: Credentials) -> str | None:
    """Pulls or pushes the image, and returns its digest if the engine tells it."""
    auth = credentials.for_engine()
    request = getattr(engine.api, verb)
    start = partial(
        request, reference.repository, reference.version, stream=True, decode=True, auth_config=auth
    )
    progress, digest = _Progress(verb), None
    with engine_errors(f"{verb} {reference}"):
        for event in _with_deadline(start):
            if message := event.get("error") or (event.get("errorDetail") or {}).get("message"):
                cause = transfer_cause(message) or "container-runtime"
                summary = f"cannot {verb} {reference.repository}: {message}"
                if cause == "registry-auth":
                    summary = explain_refusal(reference, credentials, verb)
                raise ServiceError(cause, summary, detail=message)
            if told := re.search(r"[Dd]igest: (sha256:[0-9a-f]{64})", event.get("status", "")):
                digest = told[1]
            progress.update(event)
    return digest


pull = partial(_transfer, "pull")
push = partial(_transfer, "push")


def _with_deadline(start: Callable[[], Iterable[Event]]) -> Iterator[Event]:
    """Yields events until the stream stalls. A thread reads it, as the docker package sets no time limit."""
    events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            for event in start():
                events.put(event)
            events.put(None)
        except docker.errors.APIError as error:
            events.put({"error": api_message(error)})
        except Exception as error:
            # Podman refuses with a stream of events, on which the docker package trips.
            refusal = error.__context__.response if isinstance(error.__context__, HTTPError) else None
            events.put(error if refusal is None else {"error": _error_in(refusal.text)})

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            event = events.get(timeout=_SILENCE_SECONDS)
        except queue.Empty:
            event = {"error": f"timed out after {_SILENCE_SECONDS} s without progress"}
        if event is None:
            return
        if isinstance(event, Exception):
            raise event
        yield event


def _error_in(body: str) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(json.loads(body.strip().splitlines()[-1])["error"])
    return body.strip() or "it gave no reason"


class _Progress:
    """Prints a line of progress now and then, which suits a CI log as well as a terminal."""

    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._bytes: dict[str, int] = {}
        self._done: set[str] = set()
        self._last = time.monotonic()

    def update(self, event: Event) -> None:
        layer, status = event.get("id"), event.get("status", "")
        if not layer or status.startswith("Pulling from"):
            return
        self._bytes.setdefault(layer, 0)
        if status in ("Downloading", "Pushing"):
            self._bytes[layer] = (event.get("progressDetail") or {}).get("current", 0)
        elif status.startswith(_LAYER_DONE):
            self._done.add(layer)
        if time.monotonic() - self._last >= _PROGRESS_SECONDS:
            self._last = time.monotonic()
            megabytes = sum(self._bytes.values()) / 1e6
            say(f"{self._verb}: {len(self._done)} of {len(self._bytes)} layers, {megabytes:,.0f} MB so far")
