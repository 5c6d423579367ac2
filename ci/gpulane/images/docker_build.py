"""Computes the tag of an image that has a Dockerfile, and builds it."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpulane.clients.docker import transfers
from gpulane.clients.docker.builders import BuildRequest, build_image, failed_step, uses_buildkit
from gpulane.clients.docker.dockerfile import read_dockerfile
from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.recipe import Recipe, bundled_dockerfile, recipe_hash
from gpulane.clients.registry.client import Registry
from gpulane.clients.registry.credentials import Credentials, credentials_for
from gpulane.engines.detect import is_untrusted
from gpulane.images.attempt import CommandFailedError
from gpulane.images.blame import blame_base, blame_dockerfile
from gpulane.images.log import BuildLog
from gpulane.images.origin import is_local_only, is_registrys_copy, means_not_published
from gpulane.images.refusals import service_finding
from gpulane.model.findings import FindingError
from gpulane.model.images import BUNDLED_DOCKERFILES, NAMED_ARGUMENTS, Image, ImageSpec
from gpulane.model.references import Reference, parse_reference
from gpulane.model.root_causes import make_finding
from gpulane.results.attempts import AttemptWriter
from gpulane.triage.failures import explain_failure
from gpulane.util import limits
from gpulane.util.alarm import OutOfTimeError, time_limit
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.files import read_text
from gpulane.util.retry import ServiceError, retrying
from gpulane.util.secrets import NAMED_SECRETS, learn_secrets

# Under "localhost", so that no engine looks for it on Docker Hub.
LOCAL_REPOSITORY = "localhost/gpulane"

_BASE_LOOKUP_SECONDS = 10
_PERIODS = {"daily": "%Y%m%d", "weekly": "%Gw%V", "monthly": "%Y%m"}


@dataclass(frozen=True)
class ImageDefinition:
    image: Image
    recipe: Recipe
    reference: Reference  # with its tag
    untrusted: bool = False

    def for_a_fork(self) -> "ImageDefinition":
        """The same image under a name that no trusted run uses, since it is built without secrets."""
        name = parse_reference(f"{LOCAL_REPOSITORY}:{self.reference.tag}-fork")
        return ImageDefinition(self.image, self.recipe, name, untrusted=True)

    @property
    def cache_tag(self) -> str:
        """The tag that moves to each new build, for the next to take layers from."""
        return f"{self.image.name}-cache"


def define_image(image: Image, engine: DockerEngine, root: Path, out: Path) -> ImageDefinition:
    spec = image.spec
    recipe = _recipe(spec, root)
    facts = {"machine": engine.info.machine}
    for base in _references(recipe.parsed.images):
        # A base from a registry counts by name, or its publisher would decide when we rebuild.
        local = engine.find_image(str(base))
        if local and not is_registrys_copy(engine, _registry_of_base(spec, base, engine, root)):
            facts[str(base)] = local.id
    inputs = recipe_hash(recipe, facts, out)
    period = [time.strftime(_PERIODS[spec.refresh], time.gmtime())] if spec.refresh else []
    tag = "-".join([image.name, *period, inputs[:16]])
    return ImageDefinition(image, recipe, parse_reference(f"{spec.repository or LOCAL_REPOSITORY}:{tag}"))


def _recipe(spec: ImageSpec, root: Path) -> Recipe:
    name = spec.dockerfile or ""
    path = bundled_dockerfile(name) if name in BUNDLED_DOCKERFILES else root / name
    if not path.is_file():
        raise InputError(
            f"image.{spec.name}.dockerfile: there is no file {path}; "
            f"name a Dockerfile, or one of the bundled ones: {', '.join(BUNDLED_DOCKERFILES)}"
        )
    context = root / spec.context if spec.context else path.parent
    if not context.is_dir():
        raise InputError(f"image.{spec.name}.context: there is no folder {context}; name one from the root")
    text = read_text(path, limit=limits.DOCKERFILE)
    parsed = read_dockerfile(text, spec.args)
    for key, argument in NAMED_ARGUMENTS.items():
        # `toolkit` may just say what the image has, so that impossible pairs are refused.
        if argument in spec.args and argument not in parsed.arguments and key != "toolkit":
            raise InputError(
                f"image.{spec.name}: `{key}` would change nothing, since {name} has no `ARG {argument}`"
            )
    return Recipe(
        path=path,
        text=text,
        parsed=parsed,
        context=context,
        args={
            name: value
            for name, value in spec.args.items()
            if name in parsed.arguments or name.upper().endswith("_PROXY") or name.startswith("BUILDKIT_")
        },
        secrets=() if is_untrusted() else tuple(name for name in spec.secrets if name in os.environ),
        network=spec.container.network,
    )


def build(definition: ImageDefinition, engine: DockerEngine, root: Path, writer: AttemptWriter) -> None:
    spec, recipe = definition.image.spec, definition.recipe
    # The older builder would ignore this list, and put other files under the same tag.
    own_list = Path(f"{recipe.path}.dockerignore")
    if (recipe.secrets or own_list.is_file()) and not uses_buildkit(engine):
        feature = f"image.{spec.name}.secrets" if recipe.secrets else own_list.name
        raise ServiceError(
            "container-runtime",
            f"{feature} needs BuildKit, and this machine does not have buildx",
            action="Machine owner: install Docker's buildx plugin.",
        )
    try:
        for base in _bases_to_pull(definition, engine):
            _pull_base(engine, _registry_of_base(spec, base, engine, root))
    except ServiceError as error:
        raise FindingError(blame_base(service_finding(error))) from None
    used = [*_references([spec.repository or ""]), *_references(recipe.parsed.images)]
    request = BuildRequest(
        recipe=recipe,
        tag=str(definition.reference),
        credentials={
            reference.registry: credentials_of(spec, reference, root).current() for reference in used
        },
        cache_from=f"{spec.repository}:{definition.cache_tag}" if spec.repository else None,
        fresh=spec.refresh is not None,
        isolated=definition.untrusted and bool(spec.secrets),
    )
    say(f"building {definition.reference}")
    retrying(lambda: _build_once(request, engine, writer, spec.timeout))


def _bases_to_pull(definition: ImageDefinition, engine: DockerEngine) -> list[Reference]:
    """The base images to pull first. The builder pulls other stages' missing bases, if it needs them."""
    parsed = definition.recipe.parsed
    missing = [base for base in _references([parsed.final_base or ""]) if not engine.find_image(str(base))]
    if not definition.image.spec.refresh:
        return missing
    here = [base for base in _references(parsed.bases) if engine.find_image(str(base))]
    return missing + [base for base in here if not is_local_only(engine, base)]


def _registry_of_base(spec: ImageSpec, base: Reference, engine: DockerEngine, root: Path) -> Registry:
    insecure = base.registry in engine.info.insecure_registries
    return Registry(base, credentials_of(spec, base, root), insecure=insecure, timeout=_BASE_LOOKUP_SECONDS)


def _pull_base(engine: DockerEngine, registry: Registry) -> None:
    """Pulls a base image. One that may have been made on this machine need not be in its registry."""
    base = registry.reference
    try:
        fetch(base, engine, registry.credentials)
    except ServiceError as error:
        may_be_own = engine.info.digests_every_image and engine.find_image(str(base))
        if not (may_be_own and means_not_published(error, registry)):
            raise
        say(f"using this machine's {base}, which its registry does not offer")


def _build_once(
    request: BuildRequest, engine: DockerEngine, writer: AttemptWriter, timeout: float | None
) -> None:
    learn_secrets({NAMED_SECRETS: ",".join(request.recipe.secrets)})
    log = BuildLog(writer)
    try:
        with time_limit(timeout):
            built = build_image(engine, request, log.write)
    except OutOfTimeError:
        summary = f"The image {writer.manifest.job} was not built within its {timeout:g} s"
        action = "Author: see in the log which step hung, or raise the image's `timeout`."
        raise FindingError(make_finding("build", "timeout", summary, action=action)) from None
    finally:
        log.flush()
    if built:
        return
    failure = log.failure(f"The image {writer.manifest.job} could not be built")
    failure = replace(failure, output=failed_step(failure.output))
    finding = explain_failure(failure, source=failure.log, stage="build")
    if (blamed := blame_dockerfile(finding, failure.output, request.recipe.network)) != finding:
        raise FindingError(blamed)
    if finding.verdict == "infra" and finding.cause in ("network", "rate-limit"):
        raise ServiceError(
            finding.cause, finding.summary, detail="".join(line.text for line in finding.evidence[:1])
        )
    raise CommandFailedError(failure)


def fetch(reference: Reference, engine: DockerEngine, credentials: Credentials) -> None:
    say(f"pulling {reference}")
    retrying(lambda: transfers.pull(engine, reference, credentials), renew=credentials.renew)


def credentials_of(spec: ImageSpec, reference: Reference, root: Path) -> Credentials:
    """The credentials for `reference`. The image's login is sent only to the image's own registry."""
    home = spec.ref or spec.repository
    own = home is not None and parse_reference(home).registry == reference.registry
    return credentials_for(reference.registry, spec.login if own else None, root)


def _references(names: Iterable[str]) -> list[Reference]:
    """Parses image names. One that is not valid is left for the builder to refuse."""
    references = []
    for name in names:
        with contextlib.suppress(ValueError):
            references.append(parse_reference(name))
    return references
