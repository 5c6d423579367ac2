"""The `[target.NAME]` tables of gpulane.toml, and their variants."""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import UNSET
from pydantic import AfterValidator

from gpulane.config.architectures import require_architecture
from gpulane.config.images import BuildTable, ImageTable
from gpulane.config.problems import Problems
from gpulane.config.slurm import SlurmTable
from gpulane.config.tables import Env, ExpandedEnv, Name, OneOrMore, PositiveCount, Table, Text, Version
from gpulane.model.labels import is_expression
from gpulane.model.project import Architecture, Target
from gpulane.util.expansion import has_expansion


def _interpreter(value: str) -> str:
    if re.fullmatch(r"[0-9.]+", value):
        raise ValueError(
            f'names a program, such as "python{value}"; for the version in its image, '
            f'write image_args = {{ python = "{value}" }}'
        )
    return value


def _is_well_formed(expression: str) -> bool:
    rest, count = re.sub(r"[\w.:/+=@-]+", "x", expression).replace(" ", ""), 1
    while count:
        rest, count = re.subn(r"!x|\(x\)|x(?:&&|\|\|)x", "x", rest)
    return rest == "x"


def _label(value: str) -> str:
    """Checks that a runner label is one plain name, or an expression for Jenkins.

    The Jenkinsfile puts a name in double quotes, and a job with a label that nobody has waits for ever.
    """
    if re.search(r'[,"\\]', value) or not value.isprintable():
        raise ValueError('must be one plain label; list those that a runner needs, as in ["linux", "mi300"]')
    if is_expression(value) and not _is_well_formed(value):
        raise ValueError('must be labels joined by &&, || and !, as in "(gfx908 || gfx90a) && !vm"')
    return value


Labels = OneOrMore[Annotated[Text, AfterValidator(_label)]]


class VariantTable(Table):
    """A variant, which makes a target called TARGET-VARIANT.

    It takes the target's keys except `arch`. They replace the target's, but `env` and `image_args` add to
    them. Only the variants run, and the target's name stands for them all.
    """

    image: Text | None = None
    """The `[image.NAME]` that jobs run in. Default: they run on the host."""
    in_image: bool | None = None
    """The CI engine starts its jobs inside the image, as Kubernetes runners do, so they need no Docker."""
    slurm: SlurmTable | None = None
    """The Slurm partition to which its jobs are submitted."""
    image_args: Env = {}
    """Values that replace the image's `base`, `toolkit`, `python`, `torch` or `args`."""
    build: Text | None = None
    """The `[build.NAME]` whose artifacts are installed before the tests."""
    runner: Labels = []
    """The labels that a runner must all have. Jenkins also takes an expression: `"(gfx908 || gfx90a) &&
    !vm"`."""
    gpus: PositiveCount | None = None
    """How many GPUs one job may use. Default: as many as its suite needs."""
    python: Annotated[Version, AfterValidator(_interpreter)] | None = None
    """The program that runs the tests, such as "python3.12". Default: the image's or the host's."""
    env: ExpandedEnv = {}
    """Variables for its jobs."""


class TargetTable(VariantTable):
    """A GPU architecture with an image, a build and a runner label.

    With no target, suites run on this machine, as the target `local`.
    """

    arch: Text | None = None
    """An architecture's name or alias. Default: the target's name."""
    variant: dict[Name, VariantTable] = {}
    """Each makes a target called TARGET-VARIANT, and together they stand in for this one."""


def to_targets(
    tables: Mapping[str, TargetTable],
    architectures: Mapping[str, Architecture],
    problems: Problems,
    queue_timeout: float,
) -> dict[str, Target]:
    targets: dict[str, Target] = {}
    for name, table in tables.items():
        arch = require_architecture(architectures, problems, ("target", name, "arch"), table.arch or name)
        for target in _expand(name, table, arch, queue_timeout):
            if target.name.casefold() in map(str.casefold, targets):
                problems.add(("target", name), f'there already is a target "{target.name}"; rename one')
            targets[target.name] = target
    return targets


def _expand(name: str, table: TargetTable, arch: Architecture, queue_timeout: float) -> list[Target]:
    variants = {f"{name}-{label}": variant for label, variant in table.variant.items()}
    return [
        Target(
            name=full_name,
            variant_of=name if variants else None,
            arch=arch,
            image=variant.image or table.image,
            in_image=(table.in_image if variant.in_image is None else variant.in_image) or UNSET,
            slurm=slurm.options(queue_timeout) if (slurm := variant.slurm or table.slurm) else UNSET,
            image_args=table.image_args | variant.image_args,
            build=variant.build or table.build,
            runner=tuple(variant.runner or table.runner),
            gpus=variant.gpus or table.gpus,
            python=variant.python or table.python,
            env=table.env | variant.env,
            expands_env=has_expansion([table.env | variant.env]) or UNSET,
        )
        for full_name, variant in (variants or {name: VariantTable()}).items()
    ]


def check_pulled_images(
    targets: Mapping[str, Target],
    images: Mapping[str, ImageTable],
    builds: Mapping[str, BuildTable],
    problems: Problems,
) -> None:
    """Checks the targets whose images are pulled by machines that cannot build them."""
    for target in (target for target in targets.values() if target.in_image or target.slurm):
        key = ("target", target.variant_of or target.name, "slurm" if target.slurm else "in_image")
        build, pullers = builds.get(target.build or ""), "nodes" if target.slurm else "runners"
        if target.in_image and target.slurm:
            problems.add(key, "does not go with `in_image`, since Slurm's nodes start the image; remove one")
        elif target.in_image and not target.image:
            problems.add(key, "needs an `image`; set that too, or remove it")
        for name in dict.fromkeys(filter(None, (target.image, build.image if build else None))):
            if name in images and not (images[name].ref or images[name].repository):
                problems.add(key, f"{pullers} must be able to pull image.{name}; give it a `repository`")
