import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.config.loading import parse_project
from gpulane.config.project import load_project, load_rules
from gpulane.config.suites import SuiteTable
from gpulane.config.targets import TargetTable
from gpulane.model.project import Override, Suite
from gpulane.util.errors import InputError


def parse(text):
    return parse_project(f"version = 1\n{text}", "ci/gpulane.toml")


def error_of(text):
    with pytest.raises(InputError) as caught:
        parse(text)
    return str(caught.value)


def test_a_bare_suite_gets_the_defaults_and_runs_locally():
    project = parse('suite.unit.paths = "tests"')
    assert project.suites == {"unit": Suite(name="unit", paths=("tests",))}
    assert project.targets["local"].arch is None


def test_keys_reach_the_suite():
    suite = parse("""
        [suite.a]
        paths = ["t"]
        env = { THREADS = 4 }
        setup = "make data"
        retries = 0
        preload = []
        override = [{ paths = "t/x", gpus = 0, timeout = "1h30m" }]
    """).suites["a"]
    assert (suite.env, suite.setup, suite.retries, suite.preload) == ({"THREADS": "4"}, ("make data",), 0, ())
    assert suite.overrides == (Override(paths=("t/x",), gpus=0, timeout=5400),)


def test_one_string_stands_for_a_list_of_one():
    text = """
        image.i = {{ dockerfile = "cpu", secrets = {0}, container = {{ pass_env = {0}, secrets = {0} }} }}
        rule.r = {{ pattern = "A", verdict = "ignore", examples = {0}, counterexamples = {1} }}
    """
    assert parse(text.format('"A"', '"B"')) == parse(text.format('["A"]', '["B"]'))


@pytest.mark.parametrize(("keys", "gpus"), [("ranks = 4", 4), ("ranks = 4, gpus = 2", 2)])
def test_a_script_needs_a_gpu_for_each_rank_unless_it_says_otherwise(keys, gpus):
    assert parse(f'suite.a = {{ script = "a.py", {keys} }}').suites["a"].gpus == gpus


@pytest.mark.parametrize(("value", "seconds"), [("90", 90), ("0.5", 0.5), ('"30m"', 1800), ('"1.5h"', 5400)])
def test_durations(value, seconds):
    assert parse(f'suite.a = {{ paths = "t", timeout = {value} }}').suites["a"].timeout == seconds


@pytest.mark.parametrize(
    "value", ["0", "-1", '"999d"', "inf", "nan", "true", '"soon"', '"90"', '"5ms"', "01:30:00"]
)
def test_bad_durations(value):
    assert "suite.a.timeout: must be" in error_of(f'suite.a = {{ paths = "t", timeout = {value} }}')


@pytest.mark.parametrize(
    ("spelling", "name", "compiler_target"),
    [
        ("MI300X", "gfx942", "gfx942"),
        ("gfx942:xnack+", "gfx942", "gfx942:xnack+"),
        ("sm_100", "b200", "10.0"),
        ("SM90", "h100", "9.0"),
        ("GB200", "gb200", "10.0"),
    ],
)
def test_architectures_by_any_name(spelling, name, compiler_target):
    arch = parse(f'target.t.arch = "{spelling}"').targets["t"].arch
    assert (arch.name, arch.compiler_target) == (name, compiler_target)


def test_a_users_architecture_takes_over_a_built_in_alias():
    project = parse('arch.h200 = { vendor = "nvidia", compiler_target = "9.0a" }\n[target.h200]')
    assert project.targets["h200"].arch.compiler_target == "9.0a"
    assert "h200" not in project.architectures["h100"].aliases


def test_variants_inherit_from_their_target_and_replace_it():
    project = parse("""
        [target.a100]
        runner = "big"
        env = { A = "1", B = "1" }
        variant.old = {}
        variant.new = { env = { B = "2" }, runner = "bigger" }
        [target.cpu]
        [suite.s]
        paths = "t"
        targets = "sm_80"
    """)
    assert project.suites["s"].targets == ("a100-old", "a100-new")
    old, new, _ = project.targets.values()
    assert (old.runner, old.env) == (("big",), {"A": "1", "B": "1"})
    assert (new.runner, new.env) == (("bigger",), {"A": "1", "B": "2"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('suite.a = { paths = "t", shard = 2 }', 'suite.a.shard: unknown key; did you mean "shards"?'),
        ('suite.a = { paths = "t", job-timeout = 2 }', 'did you mean "job_timeout"?'),
        ('suites.a.paths = "t"', 'suites: unknown key; did you mean "suite"?'),
        (
            'suite.a = { paths = "t", override = [{ paths = "t", gpu = 2 }] }',
            "override[1].gpu: unknown key; did",
        ),
        ("target.cpu.variant.x.pyton = 'p'", 'variant.x.pyton: unknown key; did you mean "python"?'),
        ('image.i = { ref = "a", container.shm_sise = 1 }', 'did you mean "shm_size"?'),
        ('suite.a = { paths = "t", in_image = true }', "belongs in a [target.NAME] table"),
        ('suite.a = { paths = "t", timings = "x" }', "belongs at the top of the file"),
        (
            'suite.a = { paths = "t", shards = "2" }',
            "number, not a string in quotes; remove the quotes",
        ),
        ('suite.a = { paths = "t", shards = 0 }', "suite.a.shards: must be at least 1"),
        ('suite.a = { paths = "t", isolation = "frsh" }', 'did you mean "fresh"?'),
        ('suite.a = { paths = "t", on = "lable:x" }', 'did you mean "label"?'),
        ('suite.a = { paths = "t", on = [] }', "suite.a.on: must not be empty"),
        ('suite.a = { paths = "t", exclude = "a.py::test" }', "--deselect"),
        ('suite.a = { paths = "t", command = "c" }', "needs exactly one of"),
        (
            'suite.a = { command = "c", ranks = 2 }',
            "suite.a.ranks: applies only to pytest, script and many-script suites",
        ),
        ('suite.a = { command = "c", timeout = 2 }', "use job_timeout"),
        ('suite.a = { paths = "t", shards = 2, shard_duration = 9 }', "not both"),
        ('suite."a b".paths = "t"', 'suite."a b": a name has'),
        ('[target.cpu]\n[suite.a]\npaths = "t"\ntargets = "cpuu"', 'did you mean "cpu"?'),
        ('[target.a100]\ngpus = 2\n[suite.a]\npaths = "t"\ngpus = 4', "needs 4 GPUs, but target a100"),
        ("[target.gfx924]", 'unknown arch "gfx924"; did you mean "gfx942"?'),
        ('target.t.arch = "b200:xnack+"', "unknown arch"),
        ('target.cpu.variant.x = {}\ntarget.cpu-x.arch = "cpu"', 'there already is a target "cpu-x"'),
        ('image.rocm.ref = "a"\ntarget.cpu.image = "rocn"', 'did you mean "rocm"?'),
        ('build.b = { run = "m", archs = "mi3000x" }', 'build.b.archs: unknown arch "mi3000x"'),
        ('arch.l4.vendor = "nvidia"', "needs compiler_target"),
        ('suite.a = { paths = "t", workers = 99999999999 }', "suite.a.workers: must be at most 10000"),
        ('target.cpu.python = "3.12"', 'write image_args = { python = "3.12" }'),
        ("target.cpu.env.DEBUG = true", "env.DEBUG: must be a string, not true or false; put it in quotes"),
        ('target.cpu.image = "mine"', "add a table [image.mine]"),
        ('arch.l4 = { vendor = "nvidia", compiler_target = 8.9 }', "put the version in quotes"),
        ('arch.x = { vendor = "amd", min_toolkit = "rocm7" }', 'a version in digits, such as "12.8"'),
        ("[build.b]", "build.b.run: is missing; add it: the shell command"),
        ("build.b.run = []", "give the command that builds"),
        ('suite.a = { paths = "t", args = "-x -q" }', "give each argument its own string"),
        ('suite.a = { paths = "t", override.paths = "t" }', "start each with [[suite.a.override]]"),
        ('[[suite.a]]\npaths = "t"', "write its keys under [suite.a]"),
        ("suite.a.paths = \u201ct\u201d", "curly quotes"),
        ('suite.a.paths\xa0= "t"', "no-break space"),
        ('suite.a.paths = "src\\unit"', "forward slashes"),
        ("suite.a.advisory = True\n", "in lower case"),
        ("suite.a.timeout = 30m\n", "put text and times in quotes"),
        ("[suite.a]\npaths: tests", 'write key = "value"'),
        ("[suite.a]\n[suite.a]\n", "give each table and key once"),
        pytest.param("suite.a.shards = " + "9" * 5000, "not valid TOML", id="a huge number"),
        ('target.cpu.runner = "linux, mi300"', "must be one plain label; list those"),
        ('target.cpu.runner = "(gfx908 || gfx90a && !vm"', "must be labels joined by"),
        ('target.cpu.runner = "big disk || b"', "must be labels joined by"),
        ('suite.a = { command = "x", on = "pull_request && main" }', 'write "base:NAME"'),
        ('suite.a = { command = "x", on = "push && label:ci" }', "can never hold"),
        ('suite.a = { command = "x", on = "schedule:0 3 * * * && path:src" }', "can never hold"),
        ('suite.a = { command = "x", on = "draft && !pull_request" }', "can never hold"),
        ('suite.a = { command = "x", on = "main && tag:v*" }', "can never hold"),
        ("target.cpu.runner = 'a\" b'", "must be one plain label"),
        ("suite = 3", "suite: must be a table"),
        ("[suite.a\n", "line 2"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_remedy(text, message):
    error = error_of(text)
    assert error.startswith("ci/gpulane.toml: "), error
    assert message in error


def test_errors_come_together_and_without_their_consequences():
    error = error_of("""
        image.rocm.dockerfil = "rocm"
        target.gfx942 = { image = "rocm", build = "whel" }
        suite.a = { paths = "t", shards = true }
        suite.b = { paths = "t", targets = "h100" }
    """)
    keys = [line.split(": ")[1] for line in error.splitlines()[1:]]
    assert keys == ["suite.a.shards", "image.rocm.dockerfil", "target.gfx942.build", "suite.b.targets"]


def test_an_error_does_not_repeat_a_variables_value():
    assert "hunter2" not in error_of('target.cpu.env = { TOKEN = ["hunter2"], "A-B" = "hunter2" }')


@pytest.mark.parametrize(
    ("text", "message"), [("", "version = 1"), ("version = 2\nnew = 1", "upgrade gpulane")]
)
def test_the_version_is_checked(text, message):
    with pytest.raises(InputError, match=message):
        parse_project(text, "gpulane.toml")


VALUES = [
    "1",
    "0",
    "-1",
    "9" * 400,
    "1.5",
    "true",
    '""',
    '"x"',
    '"[!"',
    "[]",
    '["x"]',
    "[1]",
    "{}",
    "[{}]",
    "{x={}}",
]


@given(
    st.dictionaries(st.sampled_from(list(SuiteTable.model_fields)), st.sampled_from(VALUES), max_size=3),
    st.dictionaries(st.sampled_from(list(TargetTable.model_fields)), st.sampled_from(VALUES), max_size=2),
)
def test_any_values_load_or_are_refused_by_key(suite, target):
    lines = [f"suite.a.{key} = {value}" for key, value in ({"paths": '"t"'} | suite).items()]
    lines += [f"target.cpu.{key} = {value}" for key, value in target.items()]
    try:
        outcome = list(parse("\n".join(lines)).suites)
    except InputError as error:
        outcome = str(error)
    assert outcome == ["a"] or "toml: suite.a" in outcome or "toml: target.cpu" in outcome


def test_a_config_in_a_folder_above_is_pointed_out(tmp_path, monkeypatch):
    (tmp_path / "gpulane.toml").write_text("version = 1")
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    with pytest.raises(InputError, match=r"--config \.\./gpulane\.toml"):
        load_project(None)


def test_rules_are_loaded(tmp_path):
    config = tmp_path / "gpulane.toml"
    config.write_text(
        'version = 1\nrule.nfs = { pattern = "Stale file", verdict = "infra", cause = "workspace" }'
    )
    assert [rule.name for rule in load_rules(config)] == ["nfs"]


def test_without_a_config_pydantic_is_not_imported(tmp_path):
    (tmp_path / "test_a.py").touch()
    code = (
        "import pathlib, sys; from gpulane.plan import command; from gpulane.config import project;"
        "command.plan_paths(['.'], root=pathlib.Path());"
        "print(project.load_rules(None), 'pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "() False\n"
