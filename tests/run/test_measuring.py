"""Real runs whose failures sound like outages, and aborts."""

import contextlib
import json
import subprocess

import psutil
import pytest

from support.cli import GPULANE, gpulane, write_files
from support.gpus import NvidiaHost
from support.runs import run, started
from support.waiting import wait_until

APP = """
    import http.server, socket, threading, urllib.request
    def route(): raise RuntimeError("429 Too Many Requests")
    def lookup():
        try: {}["model"]
        except KeyError: raise RuntimeError("503 Service Unavailable")
    def get(url): urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)
    def predict():
        class Broken(http.server.BaseHTTPRequestHandler):
            def do_GET(self): self.send_error(503)
        server = http.server.HTTPServer(("127.0.0.1", 0), Broken)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        get(f"http://127.0.0.1:{server.server_port}/")
    def download():
        try: get("http://models.example.org/weights")
        except OSError as error: raise RuntimeError("no weights") from error
    def save(path):
        with open(path, "wb", buffering=0) as file:
            while True: file.write(b"x" * 65536)
"""
TESTS = """
    import app
    def test_route(): app.route()
    def test_lookup(): app.lookup()
    def test_predict(): app.predict()
    def test_download(): app.download()
    def test_save(): app.save("full/a")
"""


def verdicts(document):
    return {test.rpartition("::")[2]: f["verdict"] for f in document["findings"] for test in f["tests"]}


def test_only_true_outages_are_infrastructure(tmp_path):
    """The run has mounts of its own, and no network but the loopback."""
    if subprocess.run(["unshare", "-rmn", "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    fills = "import app\ndef test_fill(): app.save('small/a')\ndef test_after(): app.save('small/b')"
    loopback = (
        "import fcntl, socket, struct\nfcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
    )
    files = {"app.py": APP, "tests/test_a.py": TESTS, "tests/test_b.py": fills, "conftest.py": loopback}
    write_files(tmp_path, files)
    mounts = "for d in full small; do mkdir $d; mount -t tmpfs -o size=1m none $d; done"
    script = f'{mounts}; head -c 1048576 /dev/zero >full/old; exec "$@"'
    command = [
        "unshare",
        "-rmn",
        "sh",
        "-ec",
        script,
        "sh",
        *GPULANE,
        "run",
        "tests",
        "--json",
        "--retries=0",
    ]
    command += ["--", "--tb=line"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    found = verdicts(json.loads(done.stdout))
    real = dict.fromkeys(["test_route", "test_lookup", "test_predict", "test_fill", "test_after"], "test")
    assert found == {**real, "test_download": "infra", "test_save": "infra"}
    later = gpulane("report", "gpulane-results", "--out", "later", "--json", cwd=tmp_path)
    assert verdicts(later.json) == found


def config(suite=""):
    return f'version = 1\n[target.h100]\n[suite.all]\npaths = ["tests"]\nretries = 0\n{suite}'


def test_a_gpu_that_works_is_not_blamed(tmp_path):
    files = {
        "gpulane.toml": config(),
        "site-packages/driver.py": "def start(): raise RuntimeError('No CUDA GPUs are available')",
        "tests/test_a.py": "import driver\ndef test_a(): driver.start()",
        "pytest.ini": "[pytest]\npythonpath = site-packages",
    }
    result = run(tmp_path, files, env=NvidiaHost(tmp_path / "host", 1).env)
    assert (result.verdict, result.failure("test_a")["measured"]["gpu"]) == ("test", "works")


def test_set_up_that_installs_a_cpu_torch_stops_the_job(tmp_path):
    host = NvidiaHost(tmp_path / "host", 1)
    (torch,) = (tmp_path / "host").rglob("torch/__init__.py")
    setup = f"setup = ['echo version.cuda = None >> {torch}']"
    result = run(
        tmp_path, {"gpulane.toml": config(setup), "tests/test_a.py": "def test_a(): 1"}, env=host.env
    )
    assert result.verdict == "build"
    assert "after set-up was built without CUDA" in result.findings[0]["summary"]


def test_tests_that_skip_for_want_of_gpus_get_more_unless_the_config_says(tmp_path):
    head = "import os, pytest\nGPUS = len(os.environ['CUDA_VISIBLE_DEVICES'].split(','))\n"
    needs = "@pytest.mark.skipif(GPUS < {0}, reason='needs {0} GPUs')\ndef test_{1}(): assert GPUS == 2\n"
    whole = "if GPUS < 2: pytest.skip('multi-GPU only', allow_module_level=True)\ndef test_module(): pass"
    files = {
        "gpulane.toml": config('override = [{ paths = ["tests/test_c.py"], gpus = 1 }]'),
        "tests/test_a.py": f"{head}{needs.format(2, 'two')}{needs.format(8, 'eight')}def test_one(): pass",
        "tests/test_b.py": head + whole,
        "tests/test_c.py": head + needs.format(2, "stated"),
        "tests/test_d.py": "class Checks:\n    def test_unseen(self): pass",
        # Only pytest's listing finds these two.
        "tests/conftest.py": """
            def pytest_configure(config):
                config.addinivalue_line("python_files", "check_*.py")
        """,
        "tests/check_e.py": head + needs.format(2, "listed"),
        "tests/check_f.py": "def test_once(): open('ran', 'x').close()",
    }
    result = run(tmp_path, files, env=NvidiaHost(tmp_path / "host", 3).env)
    passed = dict.fromkeys(["test_one", "test_two", "test_module", "test_listed", "test_once"], "passed")
    assert result.outcomes == {**passed, "test_eight": "skipped", "test_stated": "skipped"}
    assert result.verdict == "passed"
    assert "2 tests skipped for want of GPUs" in result.notes
    assert "no test in `tests/test_d.py`." in result.notes
    assert "tests/test_d.py" in (result.out / "junit.xml").read_text()


def abort(process):
    """Ends a tree as Jenkins does: children first, and waiting for each."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in process.children():
            abort(child)
        process.terminate()
        wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE, "its end")


def test_an_abort_from_the_leaves_up_is_no_crash_but_a_test_that_ends_itself_is(tmp_path):
    source = """
        import os, subprocess
        def test_ends_itself(): os.kill(os.getpid(), 15)
        def test_slow(): subprocess.run(["sh", "-c", "touch started; exec sleep 600"], check=True)
    """
    write_files(tmp_path, {"tests/test_a.py": source})
    with started(tmp_path, "tests", "--retries=0") as process:
        wait_until((tmp_path / "started").exists, "the test")
        abort(psutil.Process(process.pid))
        document = json.load(process.stdout)
    assert verdicts(document) == {"test_ends_itself": "test", "test_slow": "cancelled"}


def test_commands_set_up_and_their_junit_are_measured_too(tmp_path):
    pytest_command = "python -m pytest tests -k route --junitxml={0}.xml --tb={0}"
    suites = {
        "plain": "command = 'python -c \"import app; app.route()\"'",
        "setup": "command = 'true'\nsetup = ['python -c \"import app; app.lookup()\"']",
        "teardown": "command = 'true'\nteardown = ['python -c \"import app; app.route()\"']",
        **{tb: f"command = '{pytest_command.format(tb)}'\njunit = ['{tb}.xml']" for tb in ("long", "short")},
    }
    text = "".join(f"[suite.{name}]\n{keys}\n" for name, keys in suites.items())
    files = {"app.py": APP, "tests/test_a.py": TESTS, "gpulane.toml": f"version = 1\n{text}"}
    result = run(tmp_path, files)
    assert {job["suite"]: job["verdict"] for job in result.done.json["jobs"]} == dict.fromkeys(suites, "test")
    assert {finding["verdict"] for finding in result.findings} == {"test"}
