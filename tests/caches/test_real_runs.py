from support.containers import CPU_TARGET, EXISTING_IMAGE, SUITE, Project
from support.runs import run

COMPILER = """
import os, pathlib

def compiled(name):
    '''Says whether the kernel was in the cache, and leaves it there.'''
    path = pathlib.Path(os.environ["TRITON_CACHE_DIR"], name, "kernel.cubin")
    found = path.exists()
    if not found:
        path.parent.mkdir()
        path.touch()
    with open("journal", "a") as journal:
        print(name, "warm" if found else "cold", file=journal)
    return found
"""


def journal(root):
    lines = (root / "journal").read_text().splitlines()
    (root / "journal").unlink()
    return lines


def test_a_failure_of_a_cold_compile_is_neither_flaky_nor_cured_by_the_next_run(tmp_path):
    root = tmp_path / "project"
    files = {
        "compiler.py": COMPILER,
        "tests/test_it.py": """
            from compiler import compiled

            def test_broken():
                assert compiled("broken")
        """,
        "tests/test_killed.py": """
            import os, pathlib

            LOCK = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "ops", "lock")

            def test_dies_in_a_build():
                LOCK.parent.mkdir(exist_ok=True)
                LOCK.touch(exist_ok=False)
                os.kill(os.getpid(), 9)

            def test_finds_no_lock():
                assert not LOCK.exists()
        """,
    }
    first = run(root, files, "tests", "--workers", "1")
    assert (first.outcomes["test_broken"], first.outcomes["test_finds_no_lock"]) == ("failure", "passed")
    assert journal(root) == ["broken cold"] * 2
    assert run(root, {}, "tests", "--retries", "0", "-k", "broken").outcomes == {"test_broken": "failure"}
    assert journal(root) == ["broken cold"]


def test_the_cache_outlives_a_container_with_inductors_headers(tmp_path, engine, monkeypatch):
    project = Project(tmp_path / "project")
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE, 'env.TORCH_EXTENSIONS_DIR = "/tmp/mine"')
    test = """
        import getpass, os, pathlib
        from compiler import compiled

        def test_it():
            header = pathlib.Path(f"/tmp/torchinductor_{getpass.getuser()}/precompiled_headers/c.h.gch")
            assert header.exists() == compiled("add")
            header.touch()
            assert os.environ["TORCH_EXTENSIONS_DIR"] == "/tmp/mine"
    """
    project.write({"compiler.py": COMPILER, "tests/test_it.py": test})
    project.passes("run")
    project.passes("run")
    assert journal(project.root) == ["add cold", "add warm"]
