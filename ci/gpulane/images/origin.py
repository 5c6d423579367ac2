"""Tells an image that came from a registry from one that was made on this machine.

Docker's older store records where an image came from. The containerd store and Podman give every image a
digest, so there only the registry can tell.
"""

from msgspec.structs import replace

from gpulane.clients.docker import transfers
from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.registry.client import NoRouteError, Registry
from gpulane.model.references import DOCKER_HUB, Reference
from gpulane.util.retry import ServiceError

# With no port, this is what Podman and gpulane call images that are in no registry.
NO_REGISTRY = "localhost"


def is_local_only(engine: DockerEngine, reference: Reference) -> bool:
    """Whether the engine alone can tell that the image got its name on this machine."""
    local = engine.find_image(str(reference))
    if local is None:
        return False
    unnamed = engine.info.digests_every_image and reference.registry == NO_REGISTRY
    return unnamed or local.digest_in(reference) is None


def is_registrys_copy(engine: DockerEngine, registry: Registry) -> bool:
    """Whether this machine's image is known to be one that the registry holds."""
    reference = registry.reference
    local = engine.find_image(str(reference))
    if local is None or is_local_only(engine, reference):
        return False
    if reference.digest or not engine.info.digests_every_image:
        return True
    digest = local.digest_in(reference)
    try:
        try:
            return registry.digest(digest) is not None
        except NoRouteError:
            pinned = replace(reference, tag=None, digest=digest)
            return transfers.remote_digest(engine, pinned, registry.credentials) is not None
    except ServiceError:
        return False


def means_not_published(error: ServiceError, registry: Registry) -> bool:
    """Whether the registry's refusal may just mean that nobody has pushed an image of this name."""
    reference = registry.reference
    # A bare name is one of Docker Hub's official images, of which none is private.
    official = reference.registry == DOCKER_HUB and reference.path.startswith("library/")
    refused = error.cause == "registry-auth" and (official or registry.credentials.was_absent)
    return refused or error.cause == "image-missing"
