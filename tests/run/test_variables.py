"""Expansion in `env`, an override's `env`, what set-up hands over, and a suite's secrets."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET
from msgspec.structs import replace

from gpulane.config.loading import parse_project
from gpulane.engines.trust import granted_secrets, missing_secrets, withheld_variables
from gpulane.executors.variables import env_table
from gpulane.model.findings import FindingError
from gpulane.model.plan import Plan
from gpulane.run.variables import read_handover
from gpulane.util.errors import InputError
from gpulane.util.expansion import ExpansionError, expand, literal
from support.cli import gpulane, write_files
from support.runs import run

OUTER = {"DATA": "/data", "EMPTY": "", "ODD": "${DATA}"}


@pytest.mark.parametrize(
    ("tables", "value"),
    [
        ([{"X": "${DATA}/a:${DATA}"}], "/data/a:/data"),
        ([{"X": "$DATA $$ $${DATA} $$${DATA}"}], "$DATA $$ ${DATA} $${DATA}"),
        ([{"X": "${ODD}${EMPTY}"}], "${DATA}"),
        ([{"X": "${NONE:-a}${EMPTY:-b}${DATA:-c}${NONE:-}"}], "ab/data"),
        ([{"X": "${Y}/x", "Y": "${DATA}/y"}], "/data/y/x"),
        ([{"X": "${DATA}", "DATA": "/t:${DATA}"}, {"DATA": "/s:${DATA}"}], "/s:/t:/data"),
        ([{"X": "${NONE}"}, {"X": "replaced"}], "replaced"),
    ],
)
def test_expansion(tables, value):
    assert expand(tables, OUTER)["X"] == value


@pytest.mark.parametrize(
    ("table", "message"), [({"X": "${X}"}, "X.* not set"), ({"X": "${Y}", "Y": "${X}"}, "refers back")]
)
def test_what_cannot_be_expanded(table, message):
    with pytest.raises(ExpansionError, match=message):
        expand([table], OUTER)


@given(st.text("${}A:-"))
def test_literal_text_survives(text):
    assert expand([literal({"X": text})], {"A": "a"}) == {"X": text}


@pytest.mark.parametrize("text", ["${{ secrets.X }}", "${X", "${1}", "${secret:X}", "${X:-${Y}}"])
@pytest.mark.parametrize("table", ["[target.cpu]", "[suite.u]\npaths = 't'"])
def test_other_forms_are_refused(table, text):
    with pytest.raises(InputError, match=r"env\.A: write a variable as"):
        parse_project(f"version = 1\n{table}\nenv.A = '{text}'", "")


def test_a_plan_of_the_first_release_is_not_expanded():
    suite = parse_project("version = 1\n[suite.u]\npaths = 't'\nenv.A = '${DATA} $${B}'", "").suites["u"]
    assert expand([env_table(suite)], OUTER) == {"A": "/data ${B}"}
    assert expand([env_table(replace(suite, expands_env=UNSET))], OUTER) == suite.env


def test_the_handover_file(tmp_path):
    file = tmp_path / "file"
    file.write_bytes(b"A=1\r\n\nB=x=y 'z'\nA=\nC=${A}")
    assert read_handover(file) == {"A": "", "B": "x=y 'z'", "C": "${A}"}
    file.write_text("A=1\nhush hush")
    with pytest.raises(FindingError) as raised:
        read_handover(file)
    assert raised.value.finding.summary == "Line 2 that set-up wrote to $GPULANE_ENV is not NAME=VALUE"


def test_each_suite_gets_its_own_secrets_and_a_fork_none(monkeypatch):
    text = (
        "version = 1\n[suite.a]\npaths = 't'\nsecrets = ['A', 'NONE']\n[suite.b]\npaths = 't'\nsecrets = 'B'"
    )
    suite = parse_project(text, "").suites["a"]
    plan = Plan(id="", targets={}, suites={"a": suite}, jobs=())  # b is not triggered
    for name, value in {"A": "a", "B": "b", "NONE": ""}.items():
        monkeypatch.setenv(name, value)
    assert withheld_variables(plan, suite) & {"A", "B"} == {"B"}
    assert withheld_variables(plan) >= {"A", "B"}
    assert "secrets NONE: not set" in missing_secrets(suite, ())
    for name, value in {
        "JENKINS_HOME": "/j",
        "BUILD_URL": "x",
        "CHANGE_ID": "1",
        "CHANGE_FORK": "eve",
    }.items():
        monkeypatch.setenv(name, value)
    assert granted_secrets(suite, ()) == ()
    assert withheld_variables(plan, suite) >= {"A", "B"}
    assert "fork" in missing_secrets(suite, ())
    with pytest.raises(InputError, match="no CI token"):
        parse_project(text.replace("'B'", "'GITHUB_TOKEN'"), "")


def test_every_source_of_variables_reaches_the_tests_and_the_repro_and_no_secret_is_stored(tmp_path):
    config = """
        version = 1
        [target.cpu]
        env = { MODELS = "${DATA}/models", PLAIN = "$${DATA}" }
        [suite.u]
        paths = "tests"
        retries = 0
        secrets = "PHRASE"
        env = { URL = "http://localhost:${PORT}", API_KEY = "${PHRASE}" }
        setup = [
            'echo PORT=81 >> "$GPULANE_ENV"; echo "MADE_TOKEN=made$((6 * 7))-by-setup" >> "$GPULANE_ENV"',
            'echo "$MADE_TOKEN"; test "$URL" = http://localhost:81',
        ]
        teardown = 'echo "$MADE_TOKEN $PORT" > out/end.txt'
        artifacts = "out"
        [[suite.u.override]]
        paths = "test_own.py"
        env = { MODELS = "${MODELS}/it's", OWN_TOKEN = "spelt-in-the-config" }
        [suite.other]
        command = "true"
        on = "manual"
        secrets = "OTHERS"
    """
    own = """
        from os import environ as e
        def test_own():
            print(e["PHRASE"], e["MADE_TOKEN"], e["OWN_TOKEN"])
            assert (e["MODELS"], e["PORT"], e["API_KEY"]) != ("/data/models/it's", "81", e["PHRASE"])
    """
    plain = """
        from os import environ as e
        def test_plain():
            assert (e["MODELS"], e["PLAIN"], e["URL"]) == ("/data/models", "${DATA}", "http://localhost:81")
            assert not {"OWN_TOKEN", "OTHERS", "GPULANE_ENV"} & set(e)
    """
    files = {"gpulane.toml": config, "tests/test_own.py": own, "tests/test_plain.py": plain, "out/old": ""}
    write_files(tmp_path, files)
    gpulane("plan", "--out", "gpulane-results", cwd=tmp_path)
    env = {"DATA": "/data", "PHRASE": "ope${N}", "OTHERS": "theirs"}
    result = run(tmp_path, {}, "--plan", "gpulane-results/plan.json", "--isolation=none", env=env)

    assert result.outcomes == {"test_own": "failure", "test_plain": "passed"}
    written = "".join(path.read_text() for path in result.out.rglob("*") if path.is_file())
    for secret in ("ope${N}", "made42-by-setup", "spelt-in-the-config"):
        assert secret not in written + result.done.stdout + result.done.stderr
    (kept,) = result.done.json["jobs"][0]["artifacts"]
    assert (result.out / kept).read_text() == "*** 81\n"
    secrets = "export PHRASE=another MADE_TOKEN=x OWN_TOKEN=y"
    again = subprocess.run(
        ["bash", "-c", f"{secrets}; {result.findings[0]['repro']}"], cwd=tmp_path, capture_output=True
    )
    assert b"test_own - assert" in again.stdout


def test_an_unset_variable_stops_the_job_before_its_set_up_and_a_ci_token_is_one(tmp_path):
    config = "version = 1\n[suite.u]\ncommand = 'true'\nsetup = 'touch began'\nenv.A = '${GITHUB_TOKEN}'"
    result = run(tmp_path, {"gpulane.toml": config}, env={"GITHUB_TOKEN": "the-engines-own"})
    assert result.verdict == "unknown"
    assert result.findings[0]["summary"] == "A in `env` uses ${GITHUB_TOKEN}, which is not set"
    assert not (tmp_path / "began").exists()
    assert "the-engines-own" not in json.dumps(result.done.json)
