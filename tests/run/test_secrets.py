"""Plants a secret in every way in, and searches all that gpulane prints and stores."""

import gzip
import json
import os
import random
import string
import subprocess
import zipfile

import pytest

from support.cli import gpulane, write_files

SOURCES = ("ID", "ODD_ID", "ARG", "URL", "CONFIG", "OPTION", "COMMAND", "TEXT", "FORM")

ORIGIN = ("--branch", "main", "--commit", "a" * 40)

CONFTEST = """
    def pytest_addoption(parser):
        for option in ("--hub", "--api-key", "--late"):
            parser.addoption(option)
"""
TESTS = """
    import html, json, os, pathlib, sys, urllib.parse, warnings
    import pytest

    TEXT, real = os.environ["DB_PASS"], json.loads(pathlib.Path("real.json").read_text())

    @pytest.mark.parametrize("key", [os.environ["HF_TOKEN_READ"], os.environ["GH_PAT"], real["FORM"], "a"])
    def test_id(key):
        assert key not in (real["ID"], real["FORM"])

    def test_given(request):
        assert request.config.getoption("--hub") == real["ARG"]
        assert request.config.getoption("--api-key") == real["OPTION"]
        assert os.environ["SERVICE_TOKEN"] == real["CONFIG"]

    def test_skip():
        pytest.skip(f"no access with {TEXT}")

    def test_text(record_property):
        record_property("login", TEXT)
        warnings.warn(TEXT)
        print(list(real.values()), json.dumps(TEXT), html.escape(TEXT), urllib.parse.quote(TEXT))
        for character in TEXT:
            os.write(2, character.encode())
        assert TEXT * 3 == os.environ["OPENAI_KEY"], os.environ["DATABASE_URL"]
"""
TOOL = """
    import json, os, sys
    from xml.sax.saxutils import escape, quoteattr
    text = os.environ["DB_PASS"]
    print(text, sys.argv[1])
    open("tool.xml", "w").write(f'''<testsuite name="tool">
      <properties><property name="login" value={quoteattr(text)}/></properties>
      <testcase classname="a" name="test_login[{os.environ["HF_TOKEN_READ"]}]">
        <failure message={quoteattr(text)}>{escape(text)}</failure><system-out>{sys.argv[1]}</system-out>
      </testcase>
      <testcase classname="a" name="Login/{os.environ["OPENAI_KEY"]}"/>
      <testcase classname="a" name="b"><skipped message={quoteattr(text)}/></testcase></testsuite>''')
    json.dump([{"name": f"speed with {text}", "value": 1, "unit": "s"}], open("metrics.json", "w"))
"""
CONFIG = """
    version = 1
    [suite.unit]
    paths = ["test_it.py"]
    args = ["--hub={ARG}", "--api-key", "{OPTION}"]
    env = {{ SERVICE_TOKEN = "{CONFIG}" }}
    setup = "echo {ARG} {CONFIG}"
    shards = 2
    [suite.tool]
    command = "python tool.py {COMMAND}"
    junit = "tool.xml"
    metrics = "metrics.json"
"""


class Planted:
    def __init__(self, root, seed):
        draw = random.Random(seed)
        self.root = root
        self.cores = {
            source: "".join(draw.choices(string.ascii_letters, k=draw.randint(20, 40))) + "7"
            for source in SOURCES
        }
        self.real = real = self.cores | {
            "TEXT": f"{self.cores['TEXT']}'\"<&\\ /é",
            "ODD_ID": f"{self.cores['ODD_ID']}\\é",
            "FORM": f"ghs_1234_{self.cores['FORM']}.{self.cores['FORM'][::-1]}",
        }
        self.env = {
            "HF_TOKEN_READ": real["ID"],
            "GH_PAT": real["ODD_ID"],
            "GITHUB_TOKEN": real["ARG"],  # which tests do not inherit, so the worker must be told
            "OPENAI_KEY": real["COMMAND"],
            "DB_PASS": real["TEXT"],
            "DATABASE_URL": f"postgres://ci:{real['URL']}@db.invalid/ci",
        }
        files = {"conftest.py": CONFTEST, "test_it.py": TESTS, "tool.py": TOOL, "real.json": json.dumps(real)}
        write_files(root, files | {"gpulane.toml": CONFIG.format(**real)})

    def run(self, *args, env=None, **options):
        done = gpulane("--verbose", *args, cwd=self.root, env=self.env | (env or {}), **options)
        self.check("the output", done.stdout + done.stderr)
        for path in (self.root / "out").rglob("*"):
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    self.check(path, str([archive.read(name) for name in archive.namelist()]))
            elif path.is_file():
                data = path.read_bytes()
                self.check(path, f"{path} {gzip.decompress(data) if path.suffix == '.gz' else data}")
        return done

    def check(self, where, text):
        for source, core in self.cores.items():
            for part in (core[:8], core[-8:]):
                assert part not in text, (source, where, text[max(0, text.find(part) - 200) :][:400])


@pytest.fixture
def planted(tmp_path):
    return Planted(tmp_path, seed=12)


def test_no_way_in_leaks_and_tests_still_get_the_real_values(planted):
    assert planted.run("plan", "--out", "out/plan", "--json").code == 0
    late = [f"--late={planted.real['ID']}", "--junitxml=out/pytest.xml", "-rs"]
    done = planted.run("run", "--plan", "out/plan/plan.json", "--out", "out/run", "--json", "--", *late)
    assert done.json["counts"] == {"passed": 4, "failed": 4, "error": 0, "skipped": 2}
    named = "test_it.py::test_id[${secret:HF_TOKEN_READ}]"
    assert f"FAILED again {named}" in done.stderr
    assert planted.run("publish", "out/run", "--dry-run").code == 0
    assert planted.run("history", "add", "out/run", "--history", "out/history", *ORIGIN).code == 0
    assert planted.run("report", "tool.xml", "--out", "out/junit").code == 1
    log = f"RuntimeError: refused {' '.join(planted.env.values())} {planted.real['FORM']}\nexit code 1\n"
    assert "refused" in planted.run("triage", "--explain", stdin=log.encode()).stdout

    repro = next(finding["repro"] for finding in done.json["findings"] if finding["tests"][0] == named)
    variables = planted.env | {"API_KEY": planted.real["OPTION"], "SERVICE_TOKEN": planted.real["CONFIG"]}
    variables |= {"PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    again = subprocess.run(repro, shell=True, cwd=planted.root, env=variables, capture_output=True, text=True)
    assert "1 failed in" in again.stdout, repro


def test_a_resumed_run_takes_the_secret_from_its_own_host(tmp_path):
    source = """
        import os, pytest
        @pytest.mark.parametrize("key", [os.environ["HF_TOKEN"]])
        def test_a(key, request):
            assert request.config.getoption("--hub") == key
    """
    write_files(tmp_path, {"conftest.py": CONFTEST, "test_it.py": source})
    first = {"HF_TOKEN": "first0first0"}
    assert gpulane("run", ".", "--out", "out", "--", "--hub=first0first0", cwd=tmp_path, env=first).code == 0
    (attempt,) = tmp_path.glob("out/attempts/*")
    attempt.write_text(attempt.read_text().splitlines(keepends=True)[0])

    refused = gpulane("run", "--resume", "out", cwd=tmp_path)
    assert refused.code == 2
    assert "needs the secret HF_TOKEN" in refused.stderr
    done = gpulane("run", "--resume", "out", "--json", cwd=tmp_path, env={"HF_TOKEN": "other0other0"})
    assert (done.code, done.json["counts"]["passed"]) == (0, 1)
