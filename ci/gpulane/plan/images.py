"""Works out which images and builds the targets need, and refuses those that cannot work."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gpulane.model.images import NAMED_ARGUMENTS, Build, BuildSpec, Image, ImageSpec
from gpulane.model.project import Architecture, Target
from gpulane.model.references import parse_reference
from gpulane.plan.toolkits import architecture_variables, build_variables, check_toolkit, toolkit_arguments
from gpulane.util.errors import InputError

_Spec = TypeVar("_Spec", ImageSpec, BuildSpec)

_LONGEST_NAME = 96  # leaves room in a tag for the date and the hash


def plan_images(
    targets: Iterable[Target], images: Mapping[str, ImageSpec], builds: Mapping[str, BuildSpec]
) -> tuple[dict[str, Image], dict[str, Build]]:
    """Returns the images and builds of these targets, by name. Raises InputError."""
    planned_images: dict[str, Image] = {}
    planned_builds: dict[str, Build] = {}
    for target in targets:
        if target.arch is None:
            continue
        if target.image:
            spec = _named(images, "image", target.image, f"target.{target.name}")
            image = _add(planned_images, _image(spec, (target.arch,), target))
            planned_images[image.name] = replace(image, targets=(*image.targets, target.name))
        if target.build:
            recipe = _named(builds, "build", target.build, f"target.{target.name}")
            archs = _covering(recipe.archs, (target.arch,), f"build.{recipe.name}", target)
            builder = None
            if image_name := recipe.image or target.image:
                spec = _named(images, "image", image_name, f"build.{recipe.name}")
                builder = _add(planned_images, _image(spec, archs, target))
            build = _build(recipe, archs, builder, target)
            known = planned_builds.get(build.name, build)
            if known.spec != build.spec:
                raise InputError(
                    f"two different builds would both be called {build.name}; rename one's table"
                )
            planned_builds[build.name] = replace(known, targets=(*known.targets, target.name))
    return planned_images, planned_builds


def image_of(images: Mapping[str, Image], target: str) -> Image | None:
    return next((image for image in images.values() if target in image.targets), None)


def build_of(builds: Mapping[str, Build], target: str) -> Build | None:
    return next((build for build in builds.values() if target in build.targets), None)


def _named(tables: Mapping[str, _Spec], kind: str, name: str, user: str) -> _Spec:
    if name not in tables:
        known = ", ".join(sorted(tables)) or "none"
        raise InputError(f"{user}.{kind}: there is no [{kind}.{name}] (known: {known})")
    return tables[name]


def _add(planned: dict[str, Image], image: Image) -> Image:
    known = planned.setdefault(image.name, image)
    if known.spec != image.spec:
        raise InputError(f"two different images would both be called {image.name}; rename one's table")
    return known


def _covering(
    shared: tuple[Architecture, ...], needed: tuple[Architecture, ...], table: str, target: Target
) -> tuple[Architecture, ...]:
    """Returns the architectures that one image or build is made for."""
    if not shared:
        return needed[:1]
    covered = {(arch.vendor, arch.compiler_target) for arch in shared}
    for arch in needed:
        if arch.vendor != "cpu" and (arch.vendor, arch.compiler_target) not in covered:
            raise InputError(f"{table}.archs: target {target.name} needs {arch.name}; add it to the list")
    return tuple(sorted(set(shared), key=lambda arch: arch.name))


def _image(spec: ImageSpec, needed: tuple[Architecture, ...], target: Target) -> Image:
    table = f"image.{spec.name}"
    archs = _covering(spec.archs, needed, table, target)
    args = {**spec.args, **{NAMED_ARGUMENTS.get(key, key): value for key, value in target.image_args.items()}}
    if spec.ref:
        made = replace(spec, archs=archs, args=args, ref=_filled_ref(spec, args, archs, target))
    else:
        args = {**toolkit_arguments(spec.dockerfile, args), **architecture_variables(archs), **args}
        made = replace(spec, archs=archs, args=args)
    check_toolkit(made, (*archs, *needed))
    own_arch = () if spec.archs else (archs[0].name,)
    return Image(name=_name((spec.name, *own_arch), target.image_args), spec=made)


def _filled_ref(
    spec: ImageSpec, args: Mapping[str, str], archs: Sequence[Architecture], target: Target
) -> str:
    values = {**args, **{key: args[name] for key, name in NAMED_ARGUMENTS.items() if name in args}}
    if not spec.archs:
        values["arch"] = archs[0].name
    ref = spec.ref or ""
    for key in target.image_args:
        if f"{{{key}}}" not in ref:
            raise InputError(
                f"image.{spec.name}.ref: target {target.name} varies `{key}`, "
                f"but every variant would get the same image; put {{{key}}} in the ref"
            )
    for key in re.findall(r"\{(\w+)\}", ref):
        if key not in values:
            raise InputError(
                f"image.{spec.name}.ref: nothing gives {{{key}}} a value for target {target.name}"
            )
        ref = ref.replace(f"{{{key}}}", values[key])
    try:
        parse_reference(ref)
    except ValueError as error:
        raise InputError(f'image.{spec.name}.ref: "{ref}" {error}') from None
    return ref


def _build(spec: BuildSpec, archs: tuple[Architecture, ...], image: Image | None, target: Target) -> Build:
    own_arch = () if spec.archs else (archs[0].name,)
    # Without an image of its own, it is built once in each image that its targets use.
    borrowed = (image.spec.name,) if image and not spec.image else ()
    return Build(
        name=_name((spec.name, *borrowed, *own_arch), target.image_args),
        spec=replace(spec, archs=archs, env={**build_variables(archs), **spec.env}),
        image=image.name if image else None,
        targets=(),
    )


def _name(parts: Sequence[str], variant: Mapping[str, str]) -> str:
    words = [*dict.fromkeys(parts), *(f"{key}{value}" for key, value in sorted(variant.items()))]
    exact = "-".join(words)
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", exact)
    if safe == exact and len(safe) <= _LONGEST_NAME:
        return safe
    return f"{safe[: _LONGEST_NAME - 7]}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
