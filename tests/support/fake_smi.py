"""Stands in for nvidia-smi. `support.gpus` installs it, and keeps its state in a JSON file."""

import contextlib
import glob
import json
import os
import sys
import time

UNITS = {"memory.total": " [MiB]", "memory.used": " [MiB]", "utilization.gpu": " [%]"}


def holders(gpu, state):
    """The MiB that each live process holds of the modelled memory; see modelled_gpu.py."""
    held = {}
    for path in glob.glob(f"{state['ledger']}/{gpu['index']}/*"):
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            os.kill(pid := int(os.path.basename(path)), 0)
            held[pid] = int(file.read())
    return held


def compute_apps(gpus, state):
    print("gpu_uuid, pid, used_gpu_memory [MiB]")
    for gpu in gpus if state["lists_processes"] else ():
        for pid, size in holders(gpu, state).items():
            print(f"{gpu['uuid']}, {pid}, {size} MiB")


def query(gpus, fields, state):
    print(", ".join(field + UNITS.get(field, "") for field in fields))
    for gpu in gpus:
        values = {
            "index": gpu["index"],
            "uuid": gpu["uuid"],
            "name": gpu["name"],
            "pci.bus_id": gpu["pci"],
            "compute_cap": gpu["target"],
            "driver_version": state["driver"],
            "memory.total": f"{gpu['memory']} MiB",
            "memory.used": f"{gpu['used'] + sum(holders(gpu, state).values())} MiB",
            "utilization.gpu": "50 %" if holders(gpu, state) else "0 %",
            "compute_mode": gpu.get("compute_mode", "Default"),
        }
        print(", ".join(str(values[field]) for field in fields))


def element(path, text):
    for tag in reversed(path.split("/")):
        text = f"<{tag}>{text}</{tag}>"
    return text


def report(gpus):
    print('<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>')
    for gpu in gpus:
        readings = {
            "mig_mode/current_mig": "Enabled" if "mig" in gpu else "Disabled",
            "ecc_mode/current_ecc": "Enabled",
            "ecc_errors/volatile/dram_uncorrectable": gpu["errors"],
            "fb_memory_usage/used": f"{gpu['used']} MiB",
            "gpu_recovery_action": "None",
            "serial": 1650000000001,
            "fabric": element("state", "Completed") + element("status", gpu.get("fabric", "Success")),
            **gpu["readings"],
        }
        if gpu["used"]:
            name = element("process_name", "/opt/bin/trainer --token=hunter2")
            readings["processes/process_info"] = element("pid", 4242) + name
        print(f'<gpu id="{gpu["pci"]}">', *(element(*reading) for reading in readings.items()), "</gpu>")
    print("</nvidia_smi_log>")


def listing(gpus):
    for gpu in gpus:
        print(f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})")
        for number, uuid in enumerate(gpu.get("mig", [])):
            print(f"  MIG 1g.10gb     Device  {number}: (UUID: {uuid})")


def main(state_file, args):
    with open(state_file, encoding="utf-8") as file:
        state = json.load(file)
    if state["hang"]:
        with open(f"{state_file}.pids", "a", encoding="utf-8") as file:
            print(os.getpid(), file=file)
        time.sleep(600)
    if state["error"] or not state["gpus"]:
        print(state["error"] or "No devices were found")
        return 9 if state["error"] else 6

    gpus = state["gpus"]
    if "-i" in args:
        gpus = [gpu for gpu in gpus if gpu["uuid"] in args[args.index("-i") + 1].split(",")]
    lost, gpus = [gpu for gpu in gpus if gpu["lost"]], [gpu for gpu in gpus if not gpu["lost"]]
    old_driver = int(state["driver"].split(".")[0]) < 550
    for gpu in lost:
        place = gpu["pci"][4:] if old_driver else f"{gpu['index']}: {gpu['pci'][4:]}"
        print(f"Unable to determine the device handle for GPU{place}: Unknown Error")
    if "-L" in args:
        listing(gpus)
    elif lost and old_driver:
        return 255
    elif args[0].startswith("--query-compute-apps"):
        compute_apps(gpus, state)
    elif "-x" in args:
        report(gpus)
    else:
        query(gpus, args[0].removeprefix("--query-gpu=").split(","), state)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
