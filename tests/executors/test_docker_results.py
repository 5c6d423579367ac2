"""What must hold for a whole run holds in a container too: masked secrets, and coverage."""

import json
import os
import xml.etree.ElementTree as ET

from support.containers import CPU_TARGET, EXISTING_IMAGE, SUITE, WITH_PYTEST

SECRETS = {
    name: os.urandom(12).hex() + "a1" for name in ("HF_TOKEN", "SERVICE_TOKEN", "OPENAI_KEY", "GH_PAT")
}
TESTS = """
    import os, pytest
    @pytest.mark.parametrize("key", [os.environ["HF_TOKEN"], os.environ["OPENAI_KEY"]])
    def test_login(key, request):
        print(key, os.environ["SERVICE_TOKEN"], request.config.getoption("--hub"))
        assert request.config.getoption("--hub") == key
"""
RANKS = """
    import os
    print("rank", os.environ["RANK"], "has", os.environ["HF_TOKEN"], os.environ["OPENAI_KEY"])
    raise KeyError(os.environ["OPENAI_KEY"])
"""
QUARANTINE = f"""
    version = 1
    [[quarantine]]
    test = "tests/test_it.py::test_login[${{secret:HF_TOKEN}}]"
    reason = "the hub refuses {SECRETS["HF_TOKEN"]}"
    expires = 2999-01-01
    [[quarantine]]
    test = "tests/test_it.py::test_gone[{SECRETS["HF_TOKEN"]}]"
    reason = "the hub refused {SECRETS["HF_TOKEN"]}"
    expires = 2001-01-01
"""


def test_no_secret_leaves_a_container_by_tests_ranks_or_quarantine(project, engine):
    # The secrets come from the host, the suite, the image and the arguments.
    project.write(
        {
            "conftest.py": "def pytest_addoption(parser): parser.addoption('--hub')",
            "tests/test_it.py": TESTS,
            "ranks.py": RANKS,
            "gpulane-quarantine.toml": QUARANTINE,
        }
    )
    dockerfile = project.root / "docker/Dockerfile"
    dockerfile.write_text(f"{dockerfile.read_text()}ENV OPENAI_KEY={SECRETS['OPENAI_KEY']}\n")
    project.configure(
        f'[image.ci]\ndockerfile = "docker/Dockerfile"\n{WITH_PYTEST}\ncontainer.pass_env = ["HF_TOKEN"]',
        CPU_TARGET,
        f'{SUITE}\nargs = ["--hub={SECRETS["GH_PAT"]}"]\nenv.SERVICE_TOKEN = "{SECRETS["SERVICE_TOKEN"]}"',
        '[suite.ranks]\nscript = "ranks.py"\nranks = 1\nretries = 0',
    )
    env = {name: SECRETS[name] for name in ("HF_TOKEN", "GH_PAT")}
    project.passes("image", "--out", "built")  # whose log quotes the Dockerfile
    done = project.gpulane("run", "--json", env=env)
    published = project.gpulane("publish", project.out, "--dry-run", env=env)

    blocks = {test: finding["blocking"] for finding in done.json["findings"] for test in finding["tests"]}
    assert blocks == {
        "tests/test_it.py::test_login[${secret:HF_TOKEN}]": False,
        "tests/test_it.py::test_login[${secret:OPENAI_KEY}]": True,
        "ranks.py": True,
    }
    (rank_log,) = project.out.rglob("rank-0.log")
    assert "rank 0 has *** ***" in rank_log.read_text()
    texts = {path: path.read_text(errors="replace") for path in project.out.rglob("*") if path.is_file()}
    texts["output"] = done.stdout + done.stderr + published.stdout + published.stderr
    leaks = [(name, where) for name, key in SECRETS.items() for where in texts if key[:12] in texts[where]]
    assert leaks == []


def test_coverage_in_a_container_covers_all_its_processes(project, engine):
    project.write(
        {
            "m.py": "def a():\n    return 1\ndef b():\n    return 2\ndef unused():\n    return 3\n",
            "tests/test_it.py": "import m\ndef test_a(): m.a()",
            "tests/test_other.py": "import m\ndef test_b(): m.b()",
        }
    )
    args = ["--cov=m", "--cov-report=xml", "--cov-fail-under=90"]
    project.configure(EXISTING_IMAGE, CPU_TARGET, f"{SUITE}\nargs = {json.dumps(args)}")
    done = project.gpulane("run", "--json")
    totals = ET.parse(project.root / "coverage.xml").getroot()
    assert (totals.get("lines-covered"), totals.get("lines-valid")) == ("5", "6")
    assert (done.code, done.json["counts"]["passed"]) == (1, 2)
    assert "83" in done.json["findings"][0]["summary"]
