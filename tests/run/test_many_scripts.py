import pytest

from support.cli import gpulane, write_files
from support.clock import LIMIT, clock_env
from support.runs import run

CONFIG = f"""
    version = 1
    [target.cpu]
    [suite.ops]
    script = ["ops/*.py", "qa/**/*.sh"]
    exclude = ["*_broken.py"]
    shards = 2
    timeout = {LIMIT}
    [[suite.ops.override]]
    paths = "*_ranks.py"
    ranks = 2
    [[suite.ops.override]]
    paths = "plain.py"
    args = ["-d", "bf16"]
"""
ONCE = "import os, sys\nif not os.path.exists(__file__ + '.ran'):\n    open(__file__ + '.ran', 'w')\n    "
FILES = {
    "gpulane.toml": CONFIG,
    "ops/__init__.py": "",
    "ops/plain.py": "import os, sys\nassert 'RANK' not in os.environ and sys.argv[1:] == ['-d', 'bf16']",
    "ops/drops.py": "class pytest: main = int\npytest.main()",
    "ops/on_ranks.py": "import os\nassert os.environ['WORLD_SIZE'] == '2'",
    "ops/is_broken.py": "1 / 0",
    "ops/raises.py": "raise BrokenPipeError('head_dim')",
    "ops/flaky.py": ONCE + "sys.exit(1)",
    "ops/aborts_once.py": ONCE + "os.abort()",
    "ops/calls_none.py": "def test_a(): pass",
    "ops/hangs.py": f"import time\ndef stuck():\n    time.skip({LIMIT})\n    time.sleep(600)\nstuck()",
    "qa/a/test.sh": "exit 3",
}


def test_each_script_is_one_test_and_resuming_runs_none_again(tmp_path):
    result = run(tmp_path, FILES, env=clock_env(tmp_path))
    expected = {
        "ops.plain": "passed",
        "ops.on_ranks": "passed",
        "ops.raises": "failure",
        "ops.flaky": "flakyFailure",
        "ops.aborts_once": "failure",
        "ops.calls_none": "error",
        "ops.drops": "error",
        "ops.hangs": "failure",
        "qa.a.test.sh": "failure",
    }
    assert result.outcomes == expected
    assert "in stuck" in result.failure("hangs.py")["details"]
    raised = next(finding for finding in result.findings if "head_dim" in finding["summary"])
    assert raised["repro"].endswith("python ops/raises.py")
    tries = [record["test"] for record in result.records("result")]
    assert (tries.count("ops/flaky.py"), tries.count("ops/plain.py")) == (2, 1)

    resumed = run(tmp_path, {}, "--resume", env=clock_env(tmp_path))
    assert (resumed.outcomes, len(resumed.records("result"))) == (expected, len(tries))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('script = "ops/none_*.py"', "suite.ops.script: no .py or .sh file matches ops/none_*.py"),
        ('script = ["ops", "ops/a.py"]', 'write "ops/*.py"'),
        ("script = []", "must not be empty"),
        ('script = "ops/a.py"\nshards = 2', "shards"),
        ('paths = "ops"\noverride = [{ paths = "a.py", args = ["-x"] }]', "args applies only to many-script"),
        ('gtest = "b"\nranks = 2', "ranks"),
        ('paths = "ops"\nranks = 2\nisolation = "fork"', "ranks"),
        ('ctest = "b"\n[[suite.ops.override]]\npaths = "b"\nranks = 2', "ranks"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, said):
    write_files(tmp_path, {"gpulane.toml": f"version = 1\n[suite.ops]\n{keys}\n", "ops/a.py": ""})
    done = gpulane("plan", cwd=tmp_path)
    assert done.code == 2
    assert said in done.stderr
