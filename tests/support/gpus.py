"""Stand-ins for a GPU host: an nvidia-smi on PATH, or a KFD tree under GPULANE_SYSROOT.

    host = NvidiaHost(tmp_path / "host", 4)     # or AmdHost(...), or RecordedHost(...)
    gpulane("doctor", cwd=..., env=host.env)    # or, in this process: host.install(monkeypatch)
    host.lose(2)                                # takes effect at once, also in running processes

`env` also puts a stand-in torch on PYTHONPATH, since the real one has no GPU support; `torch=False` omits it.
"""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from gpulane.model.project import Architecture

CPU = Architecture(name="cpu", vendor="cpu")
H100 = Architecture(name="h100", vendor="nvidia", compiler_target="9.0", min_toolkit="11.8")
B200 = Architecture(name="b200", vendor="nvidia", compiler_target="10.0", min_toolkit="12.8")
GFX90A = Architecture(name="gfx90a", vendor="amd", compiler_target="gfx90a")
GFX942 = Architecture(name="gfx942", vendor="amd", compiler_target="gfx942", min_toolkit="6.0")

HERE = Path(__file__).parent
MEMORY_MIB = 81920
VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")


class Host:
    """A machine with no GPU, and a lock folder of its own."""

    def __init__(self, root, *, torch=True):
        self.root = root
        self.ids = []
        self.env = {
            "PATH": f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "GPULANE_SYSROOT": str(root),
            "GPULANE_LOCK_DIR": str(root / "locks"),
        }
        (root / "bin").mkdir(parents=True, exist_ok=True)
        if torch:
            self.write("python/torch/__init__.py", (HERE / "fake_torch.py").read_text())
            self.env["PYTHONPATH"] = str(root / "python")

    def install(self, monkeypatch):
        for name in VISIBILITY:
            monkeypatch.delenv(name, raising=False)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return self

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
        return path

    def log(self, text):
        """Adds a record to the kernel's log, and returns its path."""
        path = self.root / "dev/kmsg"
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(f"4,1,1000,-;{text}\n SUBSYSTEM=pci\n")
        return path

    def tool(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)


class RecordedHost(Host):
    """The host on which `gpulane doctor --bundle` wrote the folder `bundle`."""

    def __init__(self, root, bundle, *, torch=True):
        shutil.copytree(bundle, root)
        super().__init__(root, torch=torch)
        recorded = json.loads((root / "discovery.json").read_text())
        self.env |= recorded["variables"]
        self.ids = [
            gpu["id"] for gpus in recorded["found"].values() if isinstance(gpus, list) for gpu in gpus
        ]
        for name in recorded["hung_files"]:
            path = self.write(name.lstrip("/"), "")
            path.unlink()
            os.mkfifo(path)
        cases = {}
        for number, answer in enumerate(recorded["tools"]):
            tool, *args = answer["command"]
            out, err = (
                shlex.quote(str(self.write(f"answers/{number}.{s}", answer[s]))) for s in ("stdout", "stderr")
            )
            end = "exec sleep 600" if answer["status"] is None else f"exit {answer['status']:d}"
            cases.setdefault(tool, []).append(
                f"{shlex.quote(' '.join(args))}) cat {out}; cat {err} >&2; {end} ;;"
            )
        for tool, lines in cases.items():
            self.tool(
                tool, "\n".join(['case "$*" in', *lines, "esac", 'echo "not recorded: $*" >&2; exit 2'])
            )


class NvidiaHost(Host):
    def __init__(self, root, count, target="9.0", *, name="NVIDIA H100", driver="580.65.06", torch=True):
        super().__init__(root, torch=torch)
        self.ids = [f"GPU-{index + 1:02x}c0ffee-1111-2222-3333-444455556666" for index in range(count)]
        sound = {"name": name, "target": target, "memory": MEMORY_MIB, "used": 0, "errors": 0, "lost": False}
        gpus = [
            {
                **sound,
                "index": index,
                "uuid": uuid,
                "pci": f"00000000:{0x1A + index:02X}:00.0",
                "readings": {},
            }
            for index, uuid in enumerate(self.ids)
        ]
        self.state = {"driver": driver, "hang": False, "error": None, "gpus": gpus}
        self.state |= {"ledger": str(root / "ledger"), "lists_processes": True}
        self.state_file = self._save()
        command = [sys.executable, "-I", "-S", str(HERE / "fake_smi.py"), str(self.state_file)]
        self.tool("nvidia-smi", f'exec {shlex.join(command)} "$@"')

    def _save(self):
        return self.write("smi.json", json.dumps(self.state))

    def change(self, index, **values):
        """`readings` maps paths of the XML report to values; `mig` lists instances' UUIDs."""
        self.state["gpus"][index].update(values)
        self._save()

    def lose(self, index):
        self.change(index, lost=True)

    def lose_command(self, index):
        """A command with which a running test can lose the GPU."""
        self.lose(index)
        lost = self.write(f"smi-without-{index}.json", json.dumps(self.state))
        self.change(index, lost=False)
        return ["mv", str(lost), str(self.state_file)]

    def set_ecc_errors(self, index, count):
        self.change(index, errors=count)

    def use_memory(self, index, mebibytes):
        self.change(index, used=mebibytes)

    def hang(self):
        self.state["hang"] = True
        self._save()

    def hide_processes(self):
        """As in a container, where nvidia-smi lists none."""
        self.state["lists_processes"] = False
        self._save()

    def break_driver(self, message="Failed to initialize NVML: Driver/library version mismatch"):
        self.state["error"] = message
        self._save()


class AmdHost(Host):
    """Two CPU nodes, then `count` GPUs of `partitions` nodes each."""

    NODES = "sys/class/kfd/kfd/topology/nodes"

    def __init__(
        self, root, count, target="gfx942", *, partitions=1, unique_ids=True, firmware=177, torch=True
    ):
        super().__init__(root, torch=torch)
        # From MI300 on, amdgpu counts errors through its ACA interface.
        self._counter = "ras/aca_umc" if target in ("gfx942", "gfx950") else "ras/umc_err_count"
        version = int(target[3:-2]) * 10000 + int(target[-2], 16) * 100 + int(target[-1], 16)
        self.write("dev/kfd", "")
        self.write("sys/module/amdgpu/version", "6.14.14\n")
        for node in (0, 1):
            self.write(f"{self.NODES}/{node}/properties", "cpu_cores_count 64\nsimd_count 0\n")
        for index in range(count * partitions):
            card, partition = divmod(index, partitions)
            unique_id = 0x0A0000000000BEEF + (card << 48) if unique_ids else 0
            properties = {
                "simd_count": 1216,
                "gfx_target_version": version,
                "location_id": (0xC0 - card) << 8 | partition,
                "domain": 0,
                "fw_version": firmware,
                "drm_render_minor": 128 + index,
                "unique_id": unique_id,
            }
            self._add_node(index, properties)
            name = f"GPU-{unique_id:016x}" + (f".{partition}" if partition else "")
            self.ids.append(name if unique_ids else f"PCI-0000:{0xC0 - card:02x}:00.{partition}")

    def _add_node(self, index, properties):
        node = f"{self.NODES}/{index + 2}"
        self.write(f"{node}/properties", "".join(f"{key} {value}\n" for key, value in properties.items()))
        self.write(f"{node}/gpu_id", f"{1000 + index}\n")
        self.write(f"{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {MEMORY_MIB << 20}\n")
        self.write(f"dev/dri/renderD{128 + index}", "")
        self.set_ecc_errors(index, 0)
        self.use_memory(index, 0)

    def device_file(self, index, name):
        return f"sys/class/drm/renderD{128 + index}/device/{name}"

    def lose(self, index):
        shutil.rmtree(self.root / self.NODES / str(index + 2))

    def withhold(self, index):
        """As a container that was not given this render node."""
        (self.root / f"dev/dri/renderD{128 + index}").unlink()

    def set_ecc_errors(self, index, count):
        self.write(self.device_file(index, self._counter), f"ue: {count}\nce: 7\nde: 0\n")

    def use_memory(self, index, mebibytes):
        self.write(self.device_file(index, "mem_info_vram_used"), f"{mebibytes << 20}\n")
        self.write(f"sys/class/kfd/kfd/proc/4242/vram_{1000 + index}", f"{mebibytes << 20}\n")

    def hang(self):
        """Reading a FIFO blocks, as sysfs does while the driver is stuck."""
        path = self.root / self.device_file(0, "mem_info_vram_used")
        path.unlink()
        os.mkfifo(path)
