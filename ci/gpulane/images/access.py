"""Reaches an image's registry."""

from pathlib import Path

from gpulane.clients.docker import transfers
from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.registry.client import NoRouteError, Registry
from gpulane.clients.registry.credentials import credentials_for
from gpulane.images.origin import is_local_only
from gpulane.model.images import Image
from gpulane.model.references import Reference, parse_reference
from gpulane.util.retry import ServiceError


def registry_of(
    image: Image, root: Path, engine: DockerEngine | None, timeout: float = 20
) -> Registry | None:
    """The client for the image's registry; None for an image that never leaves this machine."""
    name = image.spec.ref or image.spec.repository
    if name is None or (image.spec.ref and engine and is_local_only(engine, parse_reference(name))):
        return None
    reference = parse_reference(name)
    credentials = credentials_for(reference.registry, image.spec.login, root)
    insecure = engine is not None and reference.registry in engine.info.insecure_registries
    return Registry(reference, credentials, insecure=insecure, timeout=timeout)


def digest_through_engine(
    engine: DockerEngine, registry: Registry, reference: Reference, direct: NoRouteError
) -> str | None:
    """Asks the engine for a digest, after the error `direct`. It may have a proxy, mirror or certificate."""
    try:
        return transfers.remote_digest(engine, reference, registry.credentials)
    except ServiceError as error:
        raise (error if error.cause in ("registry-auth", "rate-limit") else direct) from None
