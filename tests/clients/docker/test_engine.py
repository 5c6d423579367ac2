"""The engine's adapter, against a real engine."""

import os
import socket
import subprocess
import sys

import pytest
import requests

from gpulane.clients.docker import settings
from gpulane.clients.docker.container import running
from gpulane.clients.docker.engine import DockerEngine, EngineInfo
from gpulane.clients.docker.ownership import reap
from gpulane.clients.docker.settings import ContainerRequest
from gpulane.model.gpus import Gpu
from gpulane.model.images import ContainerOptions, Mount
from gpulane.util.retry import ServiceError
from support.services import BASE_IMAGE
from support.waiting import wait_until

AMD = Gpu(id="a", vendor="amd", compiler_target="gfx942", index=0, render_node="/dev/dri/renderD191")
NVIDIA = Gpu(id="GPU-0", uuid="GPU-0", vendor="nvidia", compiler_target="10.0", index=0)


def container(gpus=(), **options):
    request = ContainerRequest(
        image=BASE_IMAGE, purpose="a test", options=ContainerOptions(**options), gpus=gpus
    )
    return running(DockerEngine(), request)


def test_no_engine_is_a_fault_of_the_runtime():
    with pytest.raises(ServiceError, match=r"no container engine answers at .*no-engine\.sock") as raised:
        DockerEngine()
    assert raised.value.cause == "container-runtime"


def test_an_engine_that_falls_silent_is_not_waited_for(engine):
    silent = DockerEngine()
    silent.api.timeout = 0.2
    with socket.create_server(("127.0.0.1", 0)) as server:
        silent.api.base_url = f"http://127.0.0.1:{server.getsockname()[1]}"
        silent.api.mount("http://", requests.adapters.HTTPAdapter())
        with pytest.raises(OSError, match="timed out"):
            silent.api.attach_socket("any")


def test_options_reach_the_container(engine, tmp_path):
    (tmp_path / "data").write_text("mounted\n")
    options = {
        "shm_size": 128 << 20,
        "ulimits": {"nofile": (321, 654)},
        "mounts": (Mount(source=str(tmp_path), target="/data", read_only=True),),
        "devices": ("/dev/null:/dev/stand-in",),
    }
    script = (
        "df --output=size /dev/shm | tail -1; ulimit -Sn; ulimit -Hn; cat /data/data; ls /dev/stand-in; "
        "touch /data/x 2>/dev/null || echo read-only; echo $NVIDIA_VISIBLE_DEVICES $GIVEN >&2; exit 7"
    )
    with container(**options) as box:
        done = box.run(["sh", "-c", script], {"GIVEN": "é"})
    assert done.output.split() == [
        "131072",
        "321",
        "654",
        "mounted",
        "/dev/stand-in",
        "read-only",
        "void",
        "é",
    ]
    assert done.status == 7
    engine.wait_until_empty()


def test_a_channel_carries_much_data_and_keeps_errors_apart(engine):
    with container() as box:
        channel = box.execute(["sh", "-c", "echo aside >&2; read n; seq $n; cat"], {})
        channel.send(b"200000\nlast")
        channel.close()
        output = b"".join(iter(channel.receive, None))
        assert output.split() == [*(b"%d" % n for n in range(1, 200001)), b"last"]
        assert channel.errors() == "aside\n"
        assert box.run(["yes"], timeout=0.2).status is None


@pytest.mark.parametrize("gpu", [AMD, NVIDIA], ids=["amd", "nvidia"])
def test_a_gpu_that_the_engine_cannot_give(engine, gpu):
    with pytest.raises(ServiceError) as raised, container(gpus=[gpu]):
        pass
    assert raised.value.cause == "gpu-unavailable"
    engine.wait_until_empty()


def test_state_tells_memory_from_a_kill(engine):
    with container(memory=64 << 20) as box:
        assert box.state().oom_kills == 0
        assert box.run(["python3", "-c", "b'x' * (1 << 30)"]).status == 137
        assert (box.state().running, box.state().oom_kills) == (True, 1)
        engine.api.kill(box.name)
        assert (box.state().running, box.state().stopped_from_outside) == (False, True)


def test_a_container_goes_with_its_owner_and_one_that_never_started_is_reaped(engine):
    script = (
        "from gpulane.clients.docker.container import *\n"
        f"with running(DockerEngine(), ContainerRequest(image={BASE_IMAGE!r}, purpose='x')) as box:\n"
        "    box.execute(['sleep', '600'], {})\n"
        f"    box.engine.api.create_container({BASE_IMAGE!r}, 'true', name='late', labels=owner_labels())\n"
        "    print(box.name, flush=True); time.sleep(600)"
    )
    bystander = engine.api.create_container(BASE_IMAGE, "true")["Id"]
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as owner:
        try:
            assert owner.stdout.readline()
            assert reap(DockerEngine()) == []
        finally:
            owner.kill()
    wait_until(lambda: len(engine.containers()) == 2, "the container's removal", 20)
    assert reap(DockerEngine()) == ["late"]
    assert [left["Id"] for left in engine.containers()] == [bystander]


def test_an_engine_that_cannot_pass_a_gpu_on_is_refused_with_the_reason(tmp_path, monkeypatch):
    def asked(gpu, **facts):
        usual = {"machine": "amd64", "data_folder": "", "cdi_devices": (), "insecure_registries": ()}
        info = EngineInfo(**usual, **facts)
        return settings.host_config(ContainerRequest(image="x", purpose="x", gpus=[gpu]), info)

    assert asked(NVIDIA, version="5.4.0", podman=True, rootless=False)["DeviceRequests"]
    with pytest.raises(ServiceError, match=r"Podman 4\.9\.3") as old:
        asked(NVIDIA, version="4.9.3", podman=True, rootless=False)

    device = tmp_path / "kfd"
    device.touch()
    monkeypatch.setattr(settings, "_amd_devices", lambda gpus: [str(device)])
    monkeypatch.setattr(os, "getuid", lambda: device.stat().st_uid + 1)
    monkeypatch.setattr(os, "getgid", lambda: device.stat().st_gid + 1)
    device.chmod(0o666)
    assert asked(AMD, version="28.5.0", podman=False, rootless=True)["GroupAdd"] == []
    device.chmod(0o660)
    with pytest.raises(ServiceError, match="rootless Docker") as rootless:
        asked(AMD, version="28.5.0", podman=False, rootless=True)
    assert old.value.cause == rootless.value.cause == "gpu-unavailable"
