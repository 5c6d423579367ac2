"""Finds NVIDIA GPUs by running nvidia-smi, which can be killed when it hangs, as NVML could not."""

from msgspec.structs import replace

from gpulane.gpus import nvidia_output
from gpulane.gpus.discovery import ToolError, error_line, find_tool, run_tool, system_path
from gpulane.model.gpus import Gpu, Health

FOLDERS = ("/usr/bin", "/usr/local/nvidia/bin", "/usr/lib/wsl/lib")
QUERY = (f"--query-gpu={','.join(nvidia_output.FIELDS)}", "--format=csv")


def discover() -> list[Gpu]:
    tool = find_tool("nvidia-smi", *FOLDERS)
    if tool is None:
        if _has_device_nodes():
            raise ToolError("this host has NVIDIA devices, but nvidia-smi is not on PATH")
        return []

    answer = run_tool(tool, *QUERY)
    if "No devices were found" in answer.output and not _has_device_nodes():
        return []
    gpus, lost = nvidia_output.parse_query(answer.text), nvidia_output.parse_lost(answer.output)
    if lost and not gpus:
        gpus = _query_survivors(tool)
    if not gpus and not lost:
        raise ToolError(f"nvidia-smi failed: {error_line(answer)}")

    selection = ("-i", ",".join(gpu.id for gpu in gpus)) if lost else ()
    found = _with_details(tool, gpus, selection) if gpus else []
    found = nvidia_output.with_lost(found, lost)
    return nvidia_output.mark_unsafe_indices(found)


def _has_device_nodes() -> bool:
    return any(system_path("/dev").glob("nvidia[0-9]*"))


def _query_survivors(tool: str) -> list[Gpu]:
    """Queries the GPUs that are not lost. Older drivers then refuse a query of all, but list the rest."""
    uuids = list(nvidia_output.parse_listing(run_tool(tool, "-L").text))
    return nvidia_output.parse_query(run_tool(tool, *QUERY, "-i", ",".join(uuids)).text) if uuids else []


def _with_details(tool: str, gpus: list[Gpu], selection: tuple[str, ...]) -> list[Gpu]:
    """Adds health from the XML report, since a query fails whole on a field that the driver lacks."""
    answer = run_tool(tool, "-q", "-x", *selection)
    details = nvidia_output.parse_report(answer.text)
    unknown = nvidia_output.Details(
        Health(concerns=(f"nvidia-smi does not tell its health: {error_line(answer)}",))
    )
    partitioned = any(entry.partitioned for entry in details.values())
    listing = nvidia_output.parse_listing(run_tool(tool, "-L").text) if partitioned else {}

    found = []
    for gpu in gpus:
        entry = details.get(gpu.pci or "", unknown)
        whole = replace(gpu, health=replace(entry.health, faults=gpu.health.faults or entry.health.faults))
        found += (
            nvidia_output.instances(whole, entry, listing.get(gpu.id, [])) if entry.partitioned else [whole]
        )
    return found
