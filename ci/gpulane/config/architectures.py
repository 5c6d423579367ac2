"""The `[arch.NAME]` tables of gpulane.toml, and the built-in architectures."""

import json
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import AfterValidator, model_validator

from gpulane.config.problems import Key, Problems
from gpulane.config.tables import Strings, Table, Version
from gpulane.model.project import Architecture, Vendor
from gpulane.util.spelling import folded

_AMD_FEATURES = re.compile(r"(?::(?:xnack|sramecc)[+-])+$")
_NVIDIA_FEATURES = re.compile(r"^(sm[_-]?[0-9]+)[af]$")


def _release(value: str) -> str:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)*", value):
        raise ValueError('must be a version in digits, such as "12.8"')
    return value


class ArchTable(Table):
    """A GPU architecture. It replaces a built-in one of the same name."""

    vendor: Vendor
    """Who makes it."""
    aliases: Strings = []
    """Other names for it."""
    compiler_target: Version | None = None
    """The value for PYTORCH_ROCM_ARCH or TORCH_CUDA_ARCH_LIST. NVIDIA requires it. Default for AMD: the
    name."""
    min_toolkit: Annotated[Version, AfterValidator(_release)] | None = None
    """The oldest ROCm or CUDA that can build for it, such as "12.8"."""

    @model_validator(mode="after")
    def _nvidia_has_a_capability(self) -> Self:
        if self.vendor == "nvidia" and not self.compiler_target:
            raise ValueError('needs compiler_target, its compute capability, such as "8.9"')
        return self


def to_architectures(tables: Mapping[str, ArchTable], problems: Problems) -> dict[str, Architecture]:
    """Joins the user's architectures and the built-in ones. A user's name overrides a built-in alias."""
    architectures: dict[str, Architecture] = {}
    owners: dict[str, str] = {}
    for name, table in tables.items():
        architectures[name] = _to_architecture(name, table)
        for spelling in architectures[name].names:
            if (owner := owners.setdefault(folded(spelling), name)) != name:
                problems.add(("arch", name), f'"{spelling}" already means arch.{owner}; remove it from one')
    built_in = resources.files("gpulane.config").joinpath("architectures.toml").read_text("utf-8")
    for name, values in tomllib.loads(built_in).items():
        if folded(name) not in owners:
            architecture = _to_architecture(name, ArchTable(**values))
            free = tuple(alias for alias in architecture.aliases if folded(alias) not in owners)
            architectures[name] = replace(architecture, aliases=free)
    return architectures


def require_architecture(
    architectures: Mapping[str, Architecture], problems: Problems, key: Key, wanted: str
) -> Architecture:
    """Finds an architecture by name or alias. Features, as in "gfx942:xnack+" or "sm_100a", are kept."""
    spelt = wanted.lower().replace(" ", "")
    readings: list[tuple[str, Vendor | None]] = [
        (spelt, None),
        (_AMD_FEATURES.sub("", spelt), "amd"),
        (_NVIDIA_FEATURES.sub(r"\1", spelt), "nvidia"),
    ]
    for bare, vendor in readings:
        for known in architectures.values():
            names = [folded(name.replace(" ", "")) for name in known.names]
            if folded(bare) in names and vendor in (None, known.vendor):
                features = spelt.removeprefix(bare)
                return replace(known, compiler_target=known.compiler_target.removesuffix(features) + features)
    spellings = [spelling for known in architectures.values() for spelling in known.names]
    problems.add_unknown(key, "arch", wanted, spellings, otherwise=_table_to_write(wanted))
    return Architecture(name=wanted, vendor="cpu")  # only so that checking can go on


def _table_to_write(name: str) -> str:
    bare = _AMD_FEATURES.sub("", name)
    table = f"[arch.{bare if re.fullmatch(r'[A-Za-z0-9_-]+', bare) else json.dumps(bare)}]"
    if re.fullmatch(r"gfx[0-9a-f]+", folded(bare)):
        return f'For another GPU, add {table} with vendor = "amd"'
    nvidia = f'For another GPU, add {table} with vendor = "nvidia" and compiler_target = '
    if capability := re.fullmatch(r"sm([0-9]+)([0-9][af]?)", folded(bare)):
        return f'{nvidia}"{capability[1]}.{capability[2]}"'
    return f'{nvidia}"X.Y", its compute capability; for AMD, "amd" and its gfx name'


def _to_architecture(name: str, table: ArchTable) -> Architecture:
    return Architecture(
        name=name,
        vendor=table.vendor,
        aliases=tuple(table.aliases),
        compiler_target=table.compiler_target or (name.lower() if table.vendor == "amd" else ""),
        min_toolkit=table.min_toolkit,
    )
