"""Installed modules are loaded once, and every file still sees what it would see alone in a new process."""

import textwrap

from support.cli import write_files
from support.runs import records, run

# The kernel's name for the importing process; unlike os.getpid(), it does not make a module unfit.
SLOW = "import os, time\ntime.sleep(0.05)\nLOADER = os.readlink('/proc/self')\n"
USES = """
    import os, {module}
    def test_{name}():
        open("loaders", "a").write(f"{name} {{{module}.LOADER != str(os.getpid())}}\\n")
        assert {check}
"""


def using(module, name, check="True", before=""):
    return before + textwrap.dedent(USES.format(module=module, name=name, check=check))


def run_with(root, installed, files, paths=(".",)):
    """Runs the files, longest first. Returns the outcomes, and the tests whose module was preloaded."""
    site = root / "site-packages"
    write_files(site, installed)
    (root / "project/loaders").unlink(missing_ok=True)
    env = {"PYTHONPATH": str(site), "GPULANE_CACHE_DIR": str(root / "cache")}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    result = run(root / "project", files, *paths, "--retries", "0", env=env)
    lines = (root / "project/loaders").read_text().splitlines()
    return result.outcomes, {line.split()[0] for line in lines if line.endswith("True")}


def test_a_module_is_preloaded_once_learnt_and_at_once_in_the_next_run(tmp_path):
    patches = SLOW + "import json\njson.patched = True"
    files = {f"test_{name}.py": using("lib", name) for name in "abc"}
    files["test_without.py"] = "import json\ndef test_without(): assert not hasattr(json, 'patched')"
    outcomes, preloaded = run_with(tmp_path, {"lib.py": patches}, files)
    assert (set(outcomes.values()), len(preloaded)) == ({"passed"}, 2)

    files["test_c.py"] = files["test_without.py"].replace("test_without", "test_c")  # the cache is now wrong
    files["test_d.py"] = "import pytest\npytest.importorskip('absent')\nimport lib"
    outcomes, preloaded = run_with(tmp_path, {}, files)
    assert (sorted(outcomes.values()), preloaded) == (["passed"] * 4 + ["skipped"], {"a", "b"})
    results = records(tmp_path / "project/gpulane-results", "result")
    assert sum(result["outcome"] == "skipped" for result in results) == 1


LIBRARY = (
    SLOW
    + """\
import platform, warnings
MODE, SYSTEM = os.environ.get("LIB_MODE"), platform.system()
os.environ["LIB_READY"] = "1"
warnings.warn("old", FutureWarning)
try:
    import extra
except ImportError:
    extra = None
import helper
def check(value): assert value == 1
"""
)
CHANGES = {
    "variable": ("import os; os.environ['LIB_MODE'] = 'x'", "lib.MODE == 'x'"),
    "patch": ("import platform; platform.system = lambda: 'x'", "lib.SYSTEM == 'x'"),
    "stub": ("import sys; sys.modules['extra'] = sys", "lib.extra"),
    "shadow": ("import sys; sys.path.insert(0, 'own')", "lib.helper.OWN"),
    "rewrite": ("import pytest; pytest.register_assert_rewrite('lib')", "'@py_builtins' in vars(lib)"),
}
SAME = {
    "writes": ("import os; assert 'LIB_READY' not in os.environ", "os.environ['LIB_READY']"),
    "warns": ("import pytest\nwith pytest.warns(FutureWarning): import lib", "True"),
}


def test_a_file_that_changes_what_the_import_finds_imports_for_itself(tmp_path):
    first = {f"test_{n}.py": using("lib", f"plain{n}") + "#" * 1000 for n in range(12)}
    later = {
        f"test_{name}.py": using("lib", name, check, before)
        for name, (before, check) in (CHANGES | SAME).items()
    }
    files = {**first, **later, "own/helper.py": "OWN = True"}
    outcomes, preloaded = run_with(tmp_path, {"lib.py": LIBRARY, "helper.py": ""}, files)
    assert list(outcomes.values()) == ["passed"] * 19
    assert preloaded >= SAME.keys()
    assert preloaded.isdisjoint(CHANGES)


DEVICES = {
    "devices/__init__.py": "from . import cuda\n"
    "class Device:\n    kind = 'cpu'\n    def name(self): return 'cpu'",
    "devices/cuda.py": "LIMIT = 1\ndef is_available(): return False\ndef count(): return 0\n"
    "def has_any(): return count() > 0\ndef fill_(): return 0",
    "lib.py": SLOW + "import devices\ndevice = devices.Device()\n"
    "SEEN = (devices.cuda.is_available(), devices.cuda.has_any(), devices.cuda.fill_(), device.name(),"
    " device.kind, vars(device), hasattr(devices.cuda, 'LIMIT'), os.path.ismount('/'))",
}
UNPATCHED = (False, False, 0, "cpu", "cpu", {}, True, True)
PATCHES = {
    "submodule": "devices.cuda.is_available = lambda: True",
    "indirect": "devices.cuda.count = lambda: 1",
    "in_place": "devices.cuda.fill_ = lambda: 1",
    "method": "devices.Device.name = lambda self: 'gpu'",
    "class_variable": "devices.Device.kind = 'gpu'",
    "constructor": "devices.Device.__init__ = lambda self: setattr(self, 'index', 0)",
    "deleted": "del devices.cuda.LIMIT",
    "standard": "import os; os.path.ismount = lambda path: False",
}


def test_a_patch_to_a_module_or_class_is_seen_by_a_module_that_is_imported_later(tmp_path):
    patches = {**PATCHES, "harmless": "devices.nobody_reads_this = 1"}
    files = {
        f"test_{name}.py": using(
            "lib", name, f"(lib.SEEN != {UNPATCHED}) == {name in PATCHES}", f"import devices\n{patch}"
        )
        for name, patch in patches.items()
    }
    files["gpulane.toml"] = 'version = 1\n[target.cpu]\n[suite.all]\npaths = ["."]\npreload = ["lib"]'
    outcomes, preloaded = run_with(tmp_path, DEVICES, files, ())
    assert (list(outcomes.values()), preloaded) == (["passed"] * len(patches), {"harmless"})


def test_what_a_test_leaves_in_a_preloaded_module_is_destroyed_at_exit(tmp_path):
    files = {
        "conftest.py": "import lib",
        "test_file.py": using("lib", "leaves", "not lib.KEPT.append(lib.Fragile())"),
    }
    library = SLOW + "KEPT = []\nclass Fragile:\n    def __del__(self, abort=os.abort): abort()"
    outcomes, preloaded = run_with(tmp_path, {"lib.py": library}, files)
    assert (sorted(outcomes.values()), preloaded) == (["error", "passed"], {"leaves"})


UNFIT = {
    "pid": "PID = os.getpid()",
    "folder": "import tempfile; FOLDER = tempfile.TemporaryDirectory()",
    "thread": "import threading; threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
    "descriptor": "PIPE = os.pipe()",
    "seed": "import random; random.seed(0)",
    "reads": "open('conftest.py').close()",
    "arguments": "import sys; FAST = '--fast' in sys.argv",
    "prints": "print('hello')",
}


def test_modules_that_leave_something_for_one_process_are_not_shared(tmp_path):
    installed = {f"lib_{name}.py": SLOW + line for name, line in {**UNFIT, "fit": ""}.items()}
    files = {
        "conftest.py": "import " + ", ".join(name.removesuffix(".py") for name in installed),
        "test_all.py": "".join(using(f"lib_{name}", name) for name in (*UNFIT, "fit")),
    }
    outcomes, preloaded = run_with(tmp_path, installed, files)
    assert (set(outcomes.values()), preloaded) == ({"passed"}, {"fit"})


def test_shared_code_follows_its_source(tmp_path):
    files = {
        "own.py": "VALUE = 1",
        "test_a.py": "import own\ndef test_a(): open('own.py', 'w').write('VALUE = 2')\n" + "#" * 100,
        "test_b.py": "import own\ndef test_b(): assert own.VALUE == 2",
    }
    result = run(tmp_path, files, ".", "--retries", "0", env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert result.outcomes == {"test_a": "passed", "test_b": "passed"}


def test_a_file_that_imports_in_another_order_gets_that_order(tmp_path):
    installed = {f"{name}.py": SLOW + f"import json\njson.last = '{name}'" for name in ("one", "two")}
    files = {
        f"test_{n}.py": using("two", f"plain{n}", "json.last == 'two'", "import json, one\n") + "#" * 1000
        for n in range(4)
    }
    files["test_other.py"] = using("one", "other", "json.last == 'one'", "import json, two\n")
    outcomes, preloaded = run_with(tmp_path, installed, files)
    assert (list(outcomes.values()), "plain3" in preloaded) == (["passed"] * 5, True)


def test_a_test_that_sets_a_variable_and_then_imports_gets_a_fresh_process(tmp_path):
    write_files(tmp_path / "site-packages", {"lib.py": "import os\nMODE = os.environ.get('LIB_MODE')"})
    source = """
        import os, pytest
        SEEN = []
        @pytest.fixture(scope="module", autouse=True)
        def folder():
            os.mkdir("{0}")
            yield
            os.rmdir("{0}")
        def test_before_{0}(): SEEN.append(1)
        def test_{0}(monkeypatch):
            monkeypatch.setenv("{1}", "x")
            import lib
            assert lib.MODE == {2} and SEEN
        def test_after_{0}(): assert SEEN
    """
    cases = [("right", "LIB_MODE", "'x'"), ("wrong", "LIB_MODE", None), ("unread", "OTHER", None)]
    files = {f"test_{case[0]}.py": source.format(*case) for case in cases}
    files["gpulane.toml"] = "version = 1\n[suite.all]\npaths = ['.']\npreload = ['lib']\nretries = 0"
    result = run(tmp_path / "project", files, env={"PYTHONPATH": str(tmp_path / "site-packages")})
    assert {test for test, outcome in result.outcomes.items() if outcome != "passed"} == {"test_wrong"}
    assert (len(result.outcomes), result.done.stderr.count("gets a fresh process")) == (9, 2)
