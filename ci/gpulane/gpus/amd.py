"""Finds AMD GPUs. KFD says which there are; amd-smi or rocm-smi, where installed, fills in what it omits."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from gpulane.gpus import kfd
from gpulane.gpus.discovery import (
    ToolError,
    ToolHang,
    check_timeout,
    error_line,
    find_tool,
    in_background,
    run_tool,
)
from gpulane.model.gpus import Gpu
from gpulane.util.limits import MEBIBYTE

ROCM_SMI_ARGS = ("--showbus", "--showuniqueid", "--showproductname", "--showdriverversion")


@dataclass(frozen=True)
class Card:
    """What a tool says of one GPU. It has no index, since tools and the runtime number GPUs differently."""

    pci: str | None = None
    uuid: str | None = None
    name: str | None = None
    driver: str | None = None
    memory: int | None = None
    memory_used: int | None = None
    uncorrected_errors: int | None = None


def discover() -> tuple[list[Gpu], list[str]]:
    """The GPUs that can be opened, and the device files that cannot be."""
    if not kfd.is_present():
        return [], []
    try:
        gpus, closed = in_background(kfd.read_topology).result(check_timeout())
    except TimeoutError:
        raise ToolHang(f"the amdgpu driver gave no answer in {check_timeout():g} s") from None
    except OSError as error:
        raise ToolError(f"the KFD topology cannot be read: {error}") from None
    cards, concerns = _ask_tools() if gpus else ([], ())
    return [with_card(gpu, cards, concerns) for gpu in gpus], closed


def _ask_tools() -> tuple[list[Card], tuple[str, ...]]:
    """Asks amd-smi, then rocm-smi. A broken one only warns: Python scripts fail for reasons besides GPUs."""
    readers: dict[str, Callable[[str], list[Card]]] = {"amd-smi": _amd_smi, "rocm-smi": _rocm_smi}
    concerns = []
    for name, read in readers.items():
        if tool := find_tool(name, "/opt/rocm/bin"):
            try:
                return read(tool), ()
            except ToolHang:
                raise
            except ToolError as error:
                concerns.append(f"{name} failed: {error}")
    return [], tuple(concerns)


def _amd_smi(tool: str) -> list[Card]:
    static = _json(tool, "static", "--asic", "--bus", "--driver")
    return parse_amd_smi(static, _json(tool, "metric", "--mem-usage", "--ecc"))


def _rocm_smi(tool: str) -> list[Card]:
    return parse_rocm_smi(_json(tool, *ROCM_SMI_ARGS, "--showmeminfo", "vram"))


def _json(tool: str, *args: str) -> Any:
    answer = run_tool(tool, *args, "--json")
    # Warnings can come before and after the document.
    for start in re.finditer(r"^[\[{]", answer.text, re.MULTILINE):
        try:
            document = json.JSONDecoder().raw_decode(answer.text, start.start())[0]
        except ValueError:
            continue
        if not _field(document, "error"):
            return document
    raise ToolError(error_line(answer))


def parse_amd_smi(static: Any, metric: Any) -> list[Card]:
    metrics = {_field(entry, "gpu"): entry for entry in _entries(metric)}
    cards = []
    for entry in _entries(static):
        usage = metrics.get(_field(entry, "gpu"))
        card = Card(
            pci=(_field(entry, "bus", "bdf") or _field(entry, "bdf") or "").lower() or None,
            name=_field(entry, "asic", "market_name"),
            driver=_field(entry, "driver", "version") or _field(entry, "driver", "driver_version"),
            memory=_integer(_field(usage, "mem_usage", "total_vram"), MEBIBYTE),
            memory_used=_integer(_field(usage, "mem_usage", "used_vram"), MEBIBYTE),
            uncorrected_errors=_integer(_field(usage, "ecc", "total_uncorrectable_count")),
        )
        cards.append(card)
    return cards


def _entries(document: Any) -> list[Any]:
    """The GPUs' entries in amd-smi's output. ROCm 7 wraps the list."""
    entries = document.get("gpu_data", [document]) if isinstance(document, dict) else document
    return entries if isinstance(entries, list) else []


def parse_rocm_smi(document: Any) -> list[Card]:
    names = [name for name in document if name.startswith("card")] if isinstance(document, dict) else []
    cards = []
    for name in names:
        unique_id = re.fullmatch(r"0x([0-9a-f]+)", (_field(document, name, "unique id") or "").lower())
        card = Card(
            pci=(_field(document, name, "pci bus") or "").lower() or None,
            uuid=f"GPU-{unique_id[1]:0>16}" if unique_id else None,
            name=_field(document, name, "card series"),
            driver=_field(document, "system", "driver version"),
            memory=_integer(_field(document, name, "vram total memory (b)")),
            memory_used=_integer(_field(document, name, "vram total used memory (b)")),
        )
        cards.append(card)
    return cards


def with_card(gpu: Gpu, cards: list[Card], concerns: tuple[str, ...] = ()) -> Gpu:
    same = [card for card in cards if (card.pci == gpu.pci if card.pci else card.uuid == gpu.id)]
    card, health = same[0] if same else Card(), gpu.health
    health = replace(
        health,
        concerns=health.concerns + concerns,
        memory_used=_known(health.memory_used, card.memory_used),
        uncorrected_errors=_known(health.uncorrected_errors, card.uncorrected_errors),
    )
    name, driver = gpu.name or card.name or "", gpu.driver or card.driver
    return replace(gpu, name=name, driver=driver, memory=gpu.memory or card.memory, health=health)


def _field(document: Any, *path: str) -> str | None:
    """Reads a nested field. Releases differ in the case of keys, and in whether a number has its unit."""
    for key in path:
        fields = document if isinstance(document, dict) else {}
        document = {name.lower(): value for name, value in fields.items()}.get(key)
    if isinstance(document, dict):
        document = document.get("value")
    return None if document in (None, "", "N/A") else str(document).strip()


def _integer(text: str | None, unit: int = 1) -> int | None:
    number = (text or "").partition(" ")[0]
    return int(number) * unit if number.isdecimal() else None


def _known(first: int | None, second: int | None) -> int | None:
    return second if first is None else first
