"""Resolves an image to a digest: looks on this machine, asks the registry, and only then builds."""

import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.clients.docker import transfers
from gpulane.clients.docker.builders import uses_buildkit
from gpulane.clients.docker.engine import DockerEngine, LocalImage
from gpulane.clients.registry.client import NoRouteError, Registry
from gpulane.engines.detect import is_untrusted
from gpulane.images import docker_build
from gpulane.images.access import digest_through_engine, registry_of
from gpulane.images.attempt import note
from gpulane.images.origin import means_not_published
from gpulane.model.images import Image, ResolvedImage
from gpulane.model.references import Reference, parse_reference
from gpulane.results.attempts import AttemptWriter
from gpulane.util.console import say
from gpulane.util.retry import ServiceError, retrying


class Resolver:
    def __init__(self, image: Image, root: Path, out: Path, writer: AttemptWriter, *, may_push: bool) -> None:
        self._image, self._root, self._out, self._writer = image, root, out, writer
        self._may_push = may_push
        self._note = partial(note, writer)
        self._only_engine_connects = False
        self._unconfirmed: LocalImage | None = None  # a copy that the registry may never have had
        self._engine = DockerEngine()
        self._registry = registry_of(image, root, self._engine)

    def resolve(self) -> ResolvedImage:
        if self._image.spec.ref:
            return self._existing(parse_reference(self._image.spec.ref))
        return self._found_or_built(
            docker_build.define_image(self._image, self._engine, self._root, self._out)
        )

    def _existing(self, reference: Reference) -> ResolvedImage:
        local = self._engine.find_image(str(reference))
        if self._registry and (digest := self._registry_digest(self._registry, reference, local)):
            if local and not any(known.endswith(digest) for known in local.digests):
                self._note(f"Using the registry's {reference}. This machine has another image of that name.")
            return self._resolved(reference, digest, in_registry=True)
        if local:
            if self._registry:
                self._note(f"Using this machine's copy of {reference}, which its registry does not offer.")
            return self._resolved(reference, local.id, in_registry=False)
        raise ServiceError("image-missing", f"the image {reference} does not exist")

    def _found_or_built(self, definition: docker_build.ImageDefinition) -> ResolvedImage:
        reference, registry = definition.reference, self._registry
        local = self._engine.find_image(str(reference))
        if registry and (digest := self._registry_digest(registry, reference, local)):
            return self._resolved(reference, digest, in_registry=True)
        if registry and not self._may_push:
            self._note(f"The image {self._image.name} is not in the registry, and stays on this machine.")
            registry = None
        if registry and not self._only_engine_connects:
            retrying(registry.check_push, renew=registry.credentials.renew)
        if local is None and is_untrusted():
            definition = definition.for_a_fork()
            reference, local = definition.reference, self._engine.find_image(str(definition.reference))
        if local is None:
            docker_build.build(definition, self._engine, self._root, self._writer)
            local = self._engine.find_image(str(reference))
        if local is None:
            raise ServiceError("container-runtime", f"{reference} was built, but the engine does not have it")
        if registry is None:
            return self._resolved(reference, local.id, in_registry=False)
        return self._resolved(reference, self._push(registry, definition), in_registry=True)

    def _registry_digest(
        self, registry: Registry, reference: Reference, local: LocalImage | None
    ) -> str | None:
        """Asks the registry for the digest, even of an image that is here, since other machines need it."""
        known = local.digest_in(reference) if local else None
        try:
            return retrying(
                lambda: self._digest(registry, reference),
                renew=registry.credentials.renew,
                patience=0 if known else None,
            )
        except ServiceError as error:
            refused_anonymous = error.cause == "registry-auth" and registry.credentials.was_absent
            unsure = self._engine.info.digests_every_image
            if known and unsure and self._image.spec.ref and means_not_published(error, registry):
                return None
            if known and (error.passing or refused_anonymous):
                self._note(f"Using this machine's copy of {reference}: {error.summary}.")
                self._unconfirmed = local if unsure else None
                return known
            if refused_anonymous and not self._may_push and not self._image.spec.ref:
                return None
            raise

    def _digest(self, registry: Registry, reference: Reference) -> str | None:
        try:
            return registry.digest(reference.version, would_push=self._may_push and not self._image.spec.ref)
        except NoRouteError as direct:
            digest = digest_through_engine(self._engine, registry, reference, direct)
        self._only_engine_connects = True
        return digest

    def _push(self, registry: Registry, definition: docker_build.ImageDefinition) -> str:
        reference, credentials = definition.reference, registry.credentials
        say(f"pushing {reference}")
        digest = retrying(
            lambda: transfers.push(self._engine, reference, credentials), renew=credentials.renew
        )
        digest = digest or retrying(lambda: self._digest(registry, reference), renew=credentials.renew)
        if digest is None:
            raise ServiceError("image-missing", f"{reference} was pushed, but the registry does not have it")
        if uses_buildkit(self._engine):
            try:
                self._engine.tag(str(reference), reference.repository, definition.cache_tag)
                transfers.push(self._engine, replace(reference, tag=definition.cache_tag), credentials)
            except ServiceError as error:
                # Some registries let no tag move.
                self._note(f"The layer cache of {self._image.name} was not updated: {error.summary}.")
        return digest

    def _resolved(self, reference: Reference, digest: str, *, in_registry: bool) -> ResolvedImage:
        if self._unconfirmed:
            digest, in_registry = self._unconfirmed.id, False
        return ResolvedImage(
            plan=self._writer.manifest.plan,
            name=self._image.name,
            reference=str(replace(reference, digest=digest)),
            in_registry=in_registry,
            created=time.time(),
        )
