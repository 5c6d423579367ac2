"""Reads what nvidia-smi prints. Starts nothing."""

import csv
import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree
from msgspec.structs import replace

from gpulane.model.gpus import Gpu, Health
from gpulane.util.limits import MEBIBYTE

FIELDS = ("index", "uuid", "name", "pci.bus_id", "compute_cap", "driver_version", "memory.total")

_PCI = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f])", re.IGNORECASE)
_LOST = re.compile(r"Unable to determine the device handle for gpu ?(?:(\d+): )?.*", re.IGNORECASE)
_BROKEN = re.compile(r"GPU is lost|GPU requires reset", re.IGNORECASE)
_LISTED = re.compile(r"(?:GPU \d+:|MIG (?P<profile>\S+) +Device +(?P<number>\d+):).*\(UUID: (?P<uuid>\S+)\)")

# Sound GPUs give errors for some lesser readings.
_ESSENTIAL_READINGS = ("performance_state", "temperature", "fb_memory_usage")

# Where in the report, which values, and what they mean.
_FAULTS = (
    ("gpu_recovery_action", r".*(Reset|Reboot)", "the driver asks for recovery: {}"),
    ("gpu_reset_status/reset_required", "Yes", "the driver asks for a reset"),
    ("remapped_rows/remapped_row_failure", "Yes", "bad memory rows could not be remapped"),
    ("ecc_errors/aggregate/sram_threshold_exceeded", "Yes", "its SRAM errors exceed NVIDIA's threshold"),
    ("compute_mode", "Prohibited", "its compute mode is Prohibited"),
)
_CONCERNS = (
    ("gpu_reset_status/drain_and_reset_recommended", "Yes", "the driver recommends a reset"),
    ("remapped_rows/remapped_row_pending", "Yes", "bad memory rows await a reset to be remapped"),
    ("retired_pages/pending_retirement", "Yes", "bad memory pages await a reset to be retired"),
    ("compute_mode", "Exclusive.*", "its compute mode is {}, so only one process can use it"),
    ("fabric/state", "In Progress|Not Started", "its NVLink fabric is not ready: {}"),
    ("fan_speed", "Unknown Error|ERR!", "its fan reads {}"),
    (".//clocks_event_reason_hw_slowdown", "Active", "heat or power is slowing it down"),
    (".//clocks_throttle_reason_hw_slowdown", "Active", "heat or power is slowing it down"),
)


@dataclass(frozen=True)
class Instance:
    number: int
    profile: str
    uuid: str


@dataclass(frozen=True)
class Details:
    health: Health
    partitioned: bool = False
    instance_memory: dict[int, tuple[int | None, int | None]] = field(default_factory=dict)  # total, used


@dataclass(frozen=True)
class Lost:
    index: int | None
    pci: str | None
    message: str


def parse_query(text: str) -> list[Gpu]:
    """Reads `--query-gpu=... --format=csv`. Warnings and errors may stand between the rows."""
    gpus, header = [], []
    for cells in csv.reader(text.splitlines(), skipinitialspace=True, quoting=csv.QUOTE_NONE):
        if "uuid" in cells:
            header = [cell.partition(" [")[0] for cell in cells]
        elif len(cells) == len(header):
            row = dict(zip(header, cells, strict=True))
            if row.get("index", "").isdecimal():
                gpus.append(_gpu(row))
    return gpus


def _gpu(row: dict[str, str]) -> Gpu:
    pci = _pci(row["pci.bus_id"])
    uuid = row["uuid"] if row["uuid"].startswith("GPU-") else None
    faults = _broken(" ".join(row.values()))
    if not uuid and not faults:
        faults = (f"nvidia-smi cannot identify it: {row['uuid']}",)
    return Gpu(
        id=uuid or f"PCI-{pci or row['index']}",
        vendor="nvidia",
        compiler_target=row["compute_cap"] if row["compute_cap"][:1].isdecimal() else "",
        name=row["name"],
        index=int(row["index"]),
        uuid=uuid,
        pci=pci,
        memory=_size(row["memory.total"]),
        driver=row["driver_version"],
        health=Health(faults=faults),
    )


def parse_lost(text: str) -> list[Lost]:
    matches = {match[0].strip(): match[1] for match in _LOST.finditer(text)}
    return [Lost(int(index) if index else None, _pci(line), line) for line, index in matches.items()]


def with_lost(gpus: list[Gpu], lost: list[Lost]) -> list[Gpu]:
    """Adds the lost GPUs at their own indices, so that the indices of an allotment keep their meaning."""
    gpus = list(gpus)
    for entry in lost:
        taken = {gpu.index for gpu in gpus}
        index = min(set(range(len(taken) + 1)) - taken) if entry.index is None else entry.index
        health = Health(faults=(entry.message,))
        name = f"PCI-{entry.pci or index}"
        gpus.append(
            Gpu(id=name, vendor="nvidia", compiler_target="", index=index, pci=entry.pci, health=health)
        )
    return sorted(gpus, key=lambda gpu: gpu.index)


def mark_unsafe_indices(gpus: list[Gpu]) -> list[Gpu]:
    """Sets `by_uuid` unless all GPUs are whole, sound and in bus order: only then are indices CUDA's."""
    addresses = [gpu.pci or "" for gpu in gpus]
    plain = all(
        gpu.index == position and not gpu.parent and not gpu.health.faults
        for position, gpu in enumerate(gpus)
    )
    if plain and addresses == sorted(addresses):
        return gpus
    return [replace(gpu, by_uuid=True) for gpu in gpus]


def parse_listing(text: str) -> dict[str, list[Instance]]:
    """Reads `-L`: each GPU's UUID, with its MIG instances."""
    listing: dict[str, list[Instance]] = {}
    current: list[Instance] = []
    for match in _LISTED.finditer(text):
        if match["profile"]:
            current.append(Instance(int(match["number"]), match["profile"], match["uuid"]))
        else:
            current = listing.setdefault(match["uuid"], [])
    return listing


def instances(whole: Gpu, details: Details, listed: list[Instance]) -> list[Gpu]:
    if not listed:
        faults = (*whole.health.faults, "MIG is on, but it has no instance that can be used here")
        return [replace(whole, health=replace(whole.health, faults=faults))]
    found = []
    for instance in listed:
        total, used = details.instance_memory.get(instance.number, (None, None))
        part = replace(whole, id=instance.uuid, uuid=instance.uuid, parent=whole.id, memory=total)
        health = replace(whole.health, memory_used=used)
        found.append(replace(part, name=f"{whole.name} MIG {instance.profile}", health=health))
    return found


def parse_report(text: str) -> dict[str, Details]:
    """Reads `-q -x`, by PCI address. Empty where it cannot be read."""
    start, end = text.find("<nvidia_smi_log"), text.rfind(">") + 1
    try:
        report = ElementTree.fromstring(re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text[start:end]))
    except ParseError:
        return {}
    return {_pci(gpu.get("id", "")) or "": _details(gpu) for gpu in report.iterfind("gpu")}


def _details(gpu: Element) -> Details:
    counters = [(node.text or "").strip() for node in _uncorrected_counters(gpu)]
    counts = [int(counter) for counter in counters if counter.isdecimal()]
    processes = gpu.findall("processes/process_info")
    readings = " ".join(text for part in gpu if part.tag in _ESSENTIAL_READINGS for text in part.itertext())
    health = Health(
        faults=_broken(readings) + _meanings(gpu, _FAULTS) + _fabric_faults(gpu),
        concerns=_meanings(gpu, _CONCERNS),
        ecc_enabled={"Enabled": True, "Disabled": False}.get(_text(gpu, "ecc_mode/current_ecc")),
        uncorrected_errors=sum(counts) if counts else None,
        memory_used=_size(_text(gpu, "fb_memory_usage/used")),
        processes=tuple(_process(process) for process in processes),
    )
    memory = {
        int(_text(part, "index")): (
            _size(_text(part, "fb_memory_usage/total")),
            _size(_text(part, "fb_memory_usage/used")),
        )
        for part in gpu.iterfind("mig_devices/mig_device")
        if _text(part, "index").isdecimal()
    }
    return Details(health, _text(gpu, "mig_mode/current_mig") == "Enabled", memory)


def _fabric_faults(gpu: Element) -> tuple[str, ...]:
    """The state says only that joining the NVLink fabric has ended. The status says how."""
    status = _text(gpu, "fabric/status")
    if _text(gpu, "fabric/state") != "Completed" or re.fullmatch(r"(?i)|N/A|(NVML_)?Success", status):
        return ()
    return (f"it could not join its NVLink fabric: {status}",)


def _uncorrected_counters(gpu: Element) -> list[Element]:
    named = [node for node in gpu.iterfind("ecc_errors/volatile/*") if "uncorrectable" in node.tag]
    return named or gpu.findall("ecc_errors/volatile/double_bit/total")


def _process(process: Element) -> str:
    # The name can be a whole command line, and that can hold a secret.
    program = _text(process, "process_name").partition(" ")[0].rpartition("/")[2]
    return f"{program or 'a process'} (pid {_text(process, 'pid')})"


def _meanings(gpu: Element, table: tuple[tuple[str, str, str], ...]) -> tuple[str, ...]:
    values = [(_text(gpu, path), pattern, meaning) for path, pattern, meaning in table]
    return tuple(meaning.format(value) for value, pattern, meaning in values if re.fullmatch(pattern, value))


def _broken(readings: str) -> tuple[str, ...]:
    match = _BROKEN.search(readings)
    return (f"nvidia-smi says: {match[0]}",) if match else ()


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _size(text: str) -> int | None:
    match = re.fullmatch(r"(\d+) MiB", text.strip())
    return int(match[1]) * MEBIBYTE if match else None


def _pci(text: str) -> str | None:
    match = _PCI.search(text)
    return f"{int(match[1], 16):04x}:{match[2].lower()}" if match else None
