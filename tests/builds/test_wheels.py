"""A built wheel is what the tests import, on a host that keeps its packages between runs."""

import site
import subprocess
import venv
from pathlib import Path

import pytest

# Packs ops/, and adds what stands for a compiled module. No build backend can be fetched here.
MAKE_WHEEL = """
    import base64, hashlib, os, zipfile
    files = {
        "ops/__init__.py": open("ops/__init__.py").read(),
        "ops/_generated.py": "ANSWER = " + open("kernel.cpp").read(),
        "ops/libkernel.so": "",
        "ops-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: ops\\nVersion: 1\\n",
        "ops-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    def row(name, text):
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        return f"{name},sha256={digest},{len(text)}\\n"
    files["ops-1.dist-info/RECORD"] = "".join(row(*file) for file in files.items())
    os.makedirs("dist", exist_ok=True)
    with zipfile.ZipFile("dist/ops-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
"""
CONFIG = """
    [build.wheel]
    run = "python make_wheel.py"
    artifacts = "dist/*.whl"
    install = "python -m pip install --no-index --disable-pip-version-check dist/*.whl"

    [target.cpu]
    build = "wheel"
    python = "../runner/bin/python"

    [suite.unit]
    paths = "tests"
    retries = 0
"""


@pytest.fixture
def packages(tmp_path):
    """Those of a new environment, which borrows pip and pytest from this one."""
    venv.create(tmp_path / "runner", symlinks=True)
    (folder,) = tmp_path.glob("runner/lib/*/site-packages")
    (folder / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    script = tmp_path / "runner/bin/pytest"
    script.write_text(f"#!{script.with_name('python')}\nimport pytest\nexit(pytest.console_main())")
    script.chmod(0o755)
    return folder


def test_neither_the_sources_nor_an_earlier_build_stand_in_for_the_wheel(project, packages):
    project.configure(CONFIG)
    project.write(
        {
            "make_wheel.py": MAKE_WHEEL,
            "kernel.cpp": "42",
            "ops/__init__.py": "from ops._generated import ANSWER",
            "tests/test_it.py": "import ops\ndef test_answer(): assert ops.ANSWER == 42",
        }
    )
    project.passes("run")
    installed = Path(packages, "ops/_generated.py").stat().st_ctime_ns
    project.passes("run")
    assert (
        Path(packages, "ops/_generated.py").stat().st_ctime_ns == installed
    )  # another shard may be using it

    project.write({"kernel.cpp": "41"})
    (finding,) = project.gpulane("run", "--json").json["findings"]

    assert "41 == 42" in finding["summary"]
    again = subprocess.run(finding["repro"], shell=True, cwd=project.root, capture_output=True, text=True)
    assert "41 == 42" in again.stdout
