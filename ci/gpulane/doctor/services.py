"""Checks the container engine, and each image's registry and credential."""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.storage import containerd_roots
from gpulane.clients.registry.client import NoRouteError, Registry
from gpulane.clients.registry.credentials import Credential
from gpulane.doctor.checks import Check, CheckResult, failed, host_finding, warning
from gpulane.doctor.container import recorded, reference_of
from gpulane.doctor.disk import free_space
from gpulane.doctor.scope import Scope
from gpulane.engines.detect import is_untrusted
from gpulane.gpus.discovery import check_timeout
from gpulane.images.access import digest_through_engine, registry_of
from gpulane.images.origin import NO_REGISTRY, means_not_published
from gpulane.images.refusals import as_findings, service_finding
from gpulane.model.images import Image
from gpulane.model.references import Reference, parse_reference
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError, retrying

LOW_IMAGE_BYTES = 10 << 30
REQUEST_SHARE = 1 / 6  # of the check timeout; one question to a registry takes several requests

T = TypeVar("T")

# Images share their registry's credential, which must be looked up and renewed only once.
_credential_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def service_checks(scope: Scope, *, before_work: bool) -> list[Check]:
    """The checks of the engine and each registry.

    With `before_work`, a registry that is down does not block, since the stages that follow wait for it.
    """
    images = scope.images()
    engine = Check(
        name="engine",
        run=_check_engine,
        seconds=2 * check_timeout(),
        hang_cause="container-runtime",
        serves=scope.job_ids({target for _, users in images for target in users}),
    )
    registries = [
        Check(
            name=f"image {image.name}",
            run=ImageCheck(scope, image, users, before_work=before_work).run,
            seconds=4 * check_timeout(),
            serves=scope.job_ids(users),
        )
        for image, users in images
    ]
    return [engine, *registries]


def _check_engine() -> CheckResult:
    with as_findings():
        info = DockerEngine(timeout=check_timeout()).info
    outcome = CheckResult(notes=[f"engine: {'Podman' if info.podman else 'Docker'} {info.version}"])
    # A remote engine's folder is on another machine.
    is_local = (os.environ.get("DOCKER_HOST") or "unix:").startswith("unix:")
    if not is_local:
        return outcome
    roots = containerd_roots(info) if info.containerd_store else []
    # Of several, it is not known which is the engine's, so none may block.
    certain, possible = (roots, []) if len(roots) == 1 else ([], roots)
    for folders, blocks in (([Path(info.data_folder), *certain], True), (possible, False)):
        measured = free_space([folder for folder in folders if os.path.isdir(folder)], low=LOW_IMAGE_BYTES)
        outcome.notes += measured.notes
        outcome.findings += measured.findings if blocks else map(warning, measured.findings)
    return outcome


def _names_its_registry(image: Image) -> bool:
    if image.spec.repository or image.spec.login:
        return True
    reference = parse_reference(image.spec.ref) if image.spec.ref else None
    return bool(
        reference
        and reference.registry != NO_REGISTRY
        and reference.repository.startswith(f"{reference.registry}/")
    )


class ImageCheck:
    """Checks access to one image. Blocks only on what the image stage, or a job's pull, would fail on."""

    def __init__(self, scope: Scope, image: Image, users: set[str], *, before_work: bool) -> None:
        self._scope, self._image, self._users, self._before_work = scope, image, users, before_work
        self._engine: DockerEngine | None = None
        self._only_engine_connects = False

    def run(self) -> CheckResult:
        engine = None
        with suppress(ServiceError):
            engine = self._engine = DockerEngine(timeout=check_timeout())
            engine.api.timeout = math.ceil(check_timeout())
        if engine is None and not _names_its_registry(self._image):
            return self._note("not checked, as only the engine can tell whether it comes from a registry")
        try:
            return self._check(engine)
        except ServiceError as error:
            if self._before_work and error.passing:
                return self._note(f"not checked, as {error.summary}")
            return failed(service_finding(error))
        except InputError:
            if self._before_work:
                return self._note("not checked, as the image stage will refuse it and record why")
            raise

    def _check(self, engine: DockerEngine | None) -> CheckResult:
        scope, image = self._scope, self._image
        registry = registry_of(image, scope.root, engine, timeout=REQUEST_SHARE * check_timeout())
        record = recorded(scope, image)
        if registry is None or (record and not record.in_registry):
            return self._note("needs no registry")
        reference = reference_of(scope, image, engine) if engine else registry.reference
        is_here = bool(engine and engine.find_image(str(reference)))
        if self._before_work and record and is_here:
            return self._note("this run's image is on this machine already")
        try:
            outcome = self._check_rights(registry, reference, must_exist=bool(record or image.spec.ref))
        except ServiceError as error:
            anonymous = error.cause == "registry-auth" and registry.credentials.was_absent
            if anonymous and (is_here or (is_untrusted() and not image.spec.ref)):
                return self._note("there is no credential, so this machine's own copy will be used")
            may_be_own = engine and engine.info.digests_every_image and means_not_published(error, registry)
            if (error.cause == "image-missing" or may_be_own) and is_here and image.spec.ref and not record:
                return failed(warning(service_finding(error)))  # this machine's copy will be used
            raise
        if not (image.spec.login and image.spec.login.password_command):
            expected = scope.expected_seconds(self._users)
            outcome.add(_check_expiry(registry.credentials.current(), reference.registry, expected))
        return outcome

    def _check_rights(self, registry: Registry, reference: Reference, *, must_exist: bool) -> CheckResult:
        would_push = not (must_exist or is_untrusted())
        if _renewing(registry, lambda: self._digest(registry, reference, would_push=would_push)) and (
            must_exist or reference.tag
        ):
            return self._note(f"{reference} can be pulled")
        if must_exist:
            raise ServiceError("image-missing", f"the image {reference} does not exist")
        if is_untrusted():
            return self._note("will be built, and not pushed, since the change may come from a fork")
        if reference.tag is None:
            return self._note(f"{reference.repository} can be pulled from")
        if self._only_engine_connects:
            return self._note(f"{reference} is yet to be built; only a push will tell if it can be pushed")
        _renewing(registry, registry.check_push)
        return self._note(f"{reference} is yet to be built, and can be pushed")

    def _digest(self, registry: Registry, reference: Reference, *, would_push: bool) -> str | None:
        try:
            return registry.digest(reference.version, would_push=would_push)
        except NoRouteError as direct:
            # The image stage asks the engine anyway, once it has met a fault that may pass.
            if self._engine is None or (self._before_work and direct.passing):
                raise
            self._only_engine_connects = True
            return digest_through_engine(self._engine, registry, reference, direct)

    def _note(self, text: str) -> CheckResult:
        return CheckResult(notes=[f"image {self._image.name}: {text}"])


def _renewing(registry: Registry, question: Callable[[], T]) -> T:
    credentials, lock = registry.credentials, _credential_locks[registry.reference.registry]
    with lock:
        used = credentials.current()

    def renew() -> bool:
        with lock:
            return credentials.current() != used or credentials.renew()

    return retrying(question, renew=renew, patience=0)


def _check_expiry(credential: Credential | None, registry: str, expected_seconds: float) -> CheckResult:
    if credential is None:
        return CheckResult()
    subject = f"the credential for {registry} (from {credential.source})"
    if credential.expires is None:
        return CheckResult(notes=[f"registry: {subject} does not tell when it expires"])
    left = credential.expires - time.time()
    if left > expected_seconds:
        return CheckResult(notes=[f"registry: {subject} expires in {_duration(left)}"])
    summary = (
        f"{subject} expires in {_duration(left)}, but the pipeline may take {_duration(expected_seconds)}"
    )
    action = "CI owner: give the login a `password_command`, or use a credential that lasts longer."
    key = f"expires soon: {registry}"
    return failed(warning(host_finding("registry-auth", summary, action=action, key=key)))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
