"""Jobs whose tests are played by the test itself, which writes files as the compilers do."""

import contextlib
import io
import json
import os
import random
import shutil
import sys
import tarfile
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpulane.builds.cache_folder import open_with_cache
from gpulane.caches import exchange, packs
from gpulane.caches.job import CompileCache, own_variables
from gpulane.caches.keys import Input, Toolchain
from gpulane.caches.settings import read_settings
from gpulane.executors.base import ExecutorRequest
from gpulane.model.findings import FindingError
from gpulane.model.images import Artifact, Build, BuildSpec, FinishedBuild
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Architecture, Suite, Target
from gpulane.model.root_causes import make_finding
from gpulane.results.handoffs import write_handoff
from gpulane.util.errors import InputError
from support.cli import write_files
from support.waiting import wait_until

TRITON, KERNEL, GRAPH = "triton/ABC/add.cubin", "inductor/ab/cabc.main.so", "inductor/fxgraph/ab/fabc/1"
EXTENSION, HEADER = "extensions/ops/ops.so", "headers/cabc.h.gch"
ALL = {TRITON, KERNEL, GRAPH, EXTENSION, HEADER}


class Runner:
    def __init__(self, folder, monkeypatch):
        self.root, self.cache, self.notes = folder / "project", folder / "cache", []
        write_files(self.root, {"ops.py": "1", "ops.cu": "1", "README.md": "1"})
        self.compilers = self.packages = self.artifact = "1"
        self.image, self.arch, self.old_triton, self.asked = None, "h100", False, 0
        monkeypatch.setattr("gpulane.caches.job.ask_toolchain", self._toolchain)
        monkeypatch.setattr("gpulane.caches.job.prepare_container", lambda *args: set())
        monkeypatch.setattr("gpulane.util.git._git", lambda *args: None)

    def _toolchain(self, executor, env):
        self.asked += 1
        return Toolchain(Input(self.compilers), Input(self.packages), self.old_triton)

    @contextlib.contextmanager
    def job(self):
        target = Target(name="gpu", arch=Architecture(name=self.arch, vendor="nvidia"), build="b")
        build = Build(name="b", spec=BuildSpec(name="b", run=("make",)), image=None, targets=("gpu",))
        job, out = Job(id="job", target="gpu", suite="unit"), self.root / "results"
        suites = {"unit": Suite(name="unit")}
        plan = Plan(id="plan", targets={"gpu": target}, suites=suites, jobs=(job,), builds={"b": build})
        artifacts = (Artifact(path="a.whl", sha256=self.artifact),)
        write_handoff(out, FinishedBuild(plan="plan", name="b", artifacts=artifacts, inputs="", created=0))
        executor = SimpleNamespace(image=self.image, env={}, path_of=lambda mount: mount.source)
        request = ExecutorRequest(purpose="job", root=self.root)
        with (
            CompileCache(plan, job, self.root, out, self.notes.append) as cache,
            cache.open_executor(lambda request: contextlib.nullcontext(executor), request),
            cache.in_use(executor, {}, contextlib.nullcontext),
        ):
            tick(cache)
            yield cache, Path(cache.variables()["TRITON_CACHE_DIR"]).parent

    def compile(self, *names, text="compiled"):
        with self.job() as (_, folder):
            write_files(folder, dict.fromkeys(names, text))

    def found(self):
        with self.job() as (_, folder):
            return contents(folder)

    def forget_copies(self):
        shutil.rmtree(self.cache / "compiled" / "copies")

    @property
    def packs(self):
        return sorted(self.cache.glob("compiled/packs/*"))


def tick(cache):
    before = cache.now()
    wait_until(lambda: cache.now() > before, "the file system's clock")
    return cache.now()


def contents(folder):
    files = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.fixture
def runner(tmp_path, monkeypatch):
    return Runner(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({}, ALL),
        ({"README.md": "2"}, ALL),
        ({"ops.py": "2"}, ALL - {GRAPH}),
        ({"ops.cu": "2"}, ALL - {GRAPH, EXTENSION}),
        ({"new.h": "2"}, ALL - {GRAPH, EXTENSION}),
        ({"packages": "2"}, ALL - {GRAPH, EXTENSION}),
        ({"asm.py": "from triton.language import core\n@core.extern\ndef f(): ..."}, ALL - {GRAPH, TRITON}),
        ({"compilers": "2"}, set()),
        ({"arch": "b200"}, set()),
        ({"image": "ci@sha256:2"}, set()),
        ({"artifact": "2"}, set()),
    ],
)
def test_a_change_drops_what_it_could_have_altered(runner, change, kept):
    runner.compile(*ALL)
    for name, value in change.items():
        write_files(runner.root, {name: value}) if "." in name else setattr(runner, name, value)
    assert set(runner.found()) == kept
    assert not runner.notes


@pytest.mark.parametrize("source", ["torch/_inductor/ir.py", "python/triton/compiler/compiler.py"])
def test_any_change_to_a_project_that_is_the_compiler_drops_everything(runner, source):
    write_files(runner.root, {source: "1"})
    runner.compile(*ALL)
    assert set(runner.found()) == ALL
    write_files(runner.root, {"ops.cu": "2"})
    assert not runner.found()


def test_an_old_triton_is_not_trusted_to_notice_a_changed_constant(runner):
    runner.old_triton = True
    runner.compile(TRITON)
    write_files(runner.root, {"ops.py": "2"})
    assert not runner.found()


def test_what_was_compiled_while_a_source_changed_is_not_kept(runner):
    with runner.job() as (_, folder):
        write_files(runner.root, {"ops.py": "2"})
        write_files(folder, {GRAPH: "of version 2", TRITON: ""})
        write_files(runner.root, {"ops.py": "1"})
    assert set(runner.found()) == {TRITON}


def test_a_suite_that_compiles_nothing_computes_no_key_and_hears_of_no_problem(runner, monkeypatch):
    monkeypatch.setenv("GPULANE_COMPILE_CACHE", "nonsense://nowhere")
    assert (runner.found(), runner.asked, runner.packs, runner.notes) == ({}, 0, [], [])


def test_the_next_job_copies_nothing_and_repairs_only_what_changed(runner):
    runner.compile(*ALL)
    with runner.job() as (_, folder):
        before = (folder / TRITON).stat()
    (folder / KERNEL).write_text("cut short")
    write_files(folder, {"extensions/ops/lock": "", "inductor/ab/.1.2.tmp": "", "inductor/bisect/state": ""})
    assert runner.found() == dict.fromkeys(ALL, "compiled")
    assert (folder / TRITON).stat().st_ctime_ns == before.st_ctime_ns
    assert len(runner.packs) == len(ALL)


def test_jobs_at_once_see_nothing_of_each_other_and_both_are_kept(runner):
    with runner.job() as (_, one), runner.job() as (_, other):
        write_files(one, {TRITON: ""})
        assert not contents(other)
        write_files(other, {"triton/DEF/mul.cubin": ""})
    assert set(runner.found()) == {TRITON, "triton/DEF/mul.cubin"}


@pytest.mark.parametrize("where", ["folder", "memory://"])
def test_another_runner_gets_it_with_tritons_paths_and_ninjas_times(runner, tmp_path, monkeypatch, where):
    shared = f"{where}{uuid.uuid4().hex}" if "://" in where else str(tmp_path / "shared")
    monkeypatch.setenv("GPULANE_COMPILE_CACHE", shared)
    with runner.job() as (_, folder):
        group = json.dumps({"child_paths": {"add.cubin": str(folder / TRITON)}})
        write_files(folder, {TRITON: "cubin", "triton/ABC/__grp__add.json": group, EXTENSION: ""})
        os.utime(folder / EXTENSION, ns=(0, 1_700_000_000_123_456_789))
        (folder / EXTENSION).chmod(0o755)
    shutil.rmtree(runner.cache)
    monkeypatch.setenv("GPULANE_CACHE_DIR", str(tmp_path / "other"))
    with runner.job() as (_, folder):
        paths = json.loads((folder / "triton/ABC/__grp__add.json").read_text())["child_paths"]
        assert Path(paths["add.cubin"]).read_text() == "cubin"
        assert (folder / EXTENSION).stat().st_mtime_ns == 1_700_000_000_123_456_789
        assert os.access(folder / EXTENSION, os.X_OK)
    assert not runner.notes


def test_a_fork_reads_and_nothing_that_it_writes_reaches_any_later_job(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("GPULANE_COMPILE_CACHE", str(tmp_path / "shared"))
    runner.compile(TRITON, KERNEL)
    stored = (runner.packs, sorted((tmp_path / "shared").iterdir()))
    good = dict.fromkeys([TRITON, KERNEL], "compiled")
    write_files(tmp_path, {"outside/file": "mine"})
    with monkeypatch.context() as patch:
        patch.setenv("CHANGE_FORK", "someone")
        with runner.job() as (_, folder):
            assert contents(folder) == good
            times = (folder / TRITON).stat()
            write_files(folder, {TRITON: "poisoned", GRAPH: "new"})
            os.utime(folder / TRITON, ns=(times.st_atime_ns, times.st_mtime_ns))
            shutil.rmtree(folder / "inductor/ab")
            (folder / "inductor/ab").symlink_to(tmp_path / "outside")
        assert runner.found() == good
    assert runner.found() == good
    assert (runner.packs, sorted((tmp_path / "shared").iterdir())) == stored
    assert contents(tmp_path / "outside") == {"file": "mine"}


def test_a_killed_job_and_a_failing_test_leave_nothing_for_later_jobs(runner):
    with runner.job() as (cache, folder):
        write_files(folder, {TRITON: ""})
        began = tick(cache)
        write_files(folder, {KERNEL: ""})
        cache.distrust(began)
        tick(cache)
        write_files(folder, {GRAPH: ""})
    with contextlib.suppress(KeyboardInterrupt), runner.job() as (_, folder):
        write_files(folder, {EXTENSION: ""})
        raise KeyboardInterrupt
    assert set(runner.found()) == {TRITON, GRAPH}


def test_a_view_holds_what_a_moment_found_and_keeps_its_own_writes(runner):
    runner.compile(TRITON, EXTENSION)
    with runner.job() as (cache, folder):
        write_files(folder, {KERNEL: "compiled"})
        began = tick(cache)
        assert cache.view(began) is None
        write_files(folder, {GRAPH: "compiled"})
        view = folder / cache.view(began)
        assert contents(view) == dict.fromkeys([TRITON, EXTENSION, KERNEL], "compiled")
        write_files(view, {EXTENSION: "rebuilt", "inductor/cd/new.so": ""})
        assert contents(folder / cache.view(began)) == dict.fromkeys([TRITON, EXTENSION, KERNEL], "compiled")


def test_after_a_kill_only_abandoned_locks_and_unfinished_libraries_go(runner):
    whole = Path(sys.executable).read_bytes()
    with runner.job() as (cache, folder):
        write_files(folder, {"extensions/dead/lock": "", "extensions/live/lock": "", KERNEL: ""})
        (folder / "inductor/ab/whole.so").write_bytes(whole)
        (folder / "inductor/ab/half.so").write_bytes(whole[:-100])
        with (folder / "extensions/live/lock").open():
            cache.clean_up(0, alone=False)
        left = {str(path.relative_to(folder)) for path in folder.glob("*/*/*")}
    assert left == {"extensions/live/lock", "inductor/ab/whole.so"}


def test_the_size_is_bounded_and_many_packs_become_one(runner, monkeypatch):
    monkeypatch.setattr(exchange, "MOST_PACKS", 3)
    for number in range(4):
        runner.compile(f"triton/{number}/k.cubin")
    runner.forget_copies()
    assert (len(runner.packs), len(runner.found())) == (1, 4)
    monkeypatch.setenv("GPULANE_COMPILE_CACHE_SIZE", "10k")
    for number in range(8):
        runner.compilers = str(number)
        runner.compile(TRITON, text=random.Random(number).randbytes(3000).hex())
    assert 0 < sum(pack.stat().st_size for pack in runner.packs) <= 10240
    assert set(runner.found()) == {TRITON}
    runner.compile(KERNEL, text="x" * 20_000)
    assert "more than GPULANE_COMPILE_CACHE_SIZE" in runner.notes[0]
    assert not list(runner.cache.glob("compiled/copies/*/files"))


def test_a_damaged_pack_gives_all_of_its_files_or_none(runner):
    noise = random.Random(1)
    text = noise.randbytes(2000).hex()
    runner.compile(TRITON, "triton/DEF/k.cubin", text=text)
    (pack,) = runner.packs
    sound = pack.read_bytes()
    for place in (0, len(sound) - 1, *noise.sample(range(len(sound)), 6)):
        for data in (sound[:place], sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :]):
            pack.write_bytes(data)
            runner.forget_copies()
            found = runner.found()
            assert found in ({}, dict.fromkeys([TRITON, "triton/DEF/k.cubin"], text))
            assert pack.exists() == bool(found)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../escaped", tarfile.REGTYPE),
        ("/triton/a/b", tarfile.REGTYPE),
        ("extensions/a/../../../escaped", tarfile.REGTYPE),
        ("triton/../escaped", tarfile.REGTYPE),
        ("triton/a/b", tarfile.SYMTYPE),
        ("triton/a/b", tarfile.LNKTYPE),
        ("triton/a/b", tarfile.FIFOTYPE),
    ],
)
def test_unpacking_stays_inside_the_cache(tmp_path, name, kind):
    archive, member = io.BytesIO(), tarfile.TarInfo(name)
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(member)
    source = io.BytesIO(packs.zstd.compress(archive.getvalue()))
    with pytest.raises(packs.DamagedPackError, match="no file of a cache"):
        packs.unpack(source, tmp_path / "a/b", "/seen", lambda name: True, 1 << 20)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shared", ["nonsense://nowhere", "/dev/null/shared"])
def test_a_shared_cache_that_fails_costs_a_note(runner, monkeypatch, shared):
    monkeypatch.setenv("GPULANE_COMPILE_CACHE", shared)
    runner.compile(TRITON)
    assert runner.notes[0].startswith("The shared compile cache cannot be ")
    assert set(runner.found()) == {TRITON}


def test_without_a_cache_folder_tests_compile_in_a_temporary_one(runner):
    runner.cache.write_text("a file")
    with runner.job() as (_, folder):
        write_files(folder, {TRITON: ""})
    assert not folder.exists()
    assert "is not kept" in runner.notes[0]


def test_a_container_starts_without_a_cache_that_its_engine_cannot_see(tmp_path):
    def opener(request):
        if request.mounts:
            summary = f"bind source path does not exist: {request.mounts[0].source}"
            raise FindingError(make_finding("infra", "container-runtime", summary))
        return contextlib.nullcontext("executor")

    notes = []
    with open_with_cache(
        opener, ExecutorRequest(purpose="", root=tmp_path), tmp_path, notes.append
    ) as opened:
        assert (opened, len(notes)) == (("executor", None), 1)


def test_the_users_own_settings_win():
    assert own_variables({"TRITON_HOME", "TORCH_EXTENSIONS_DIR"}) == ["TORCHINDUCTOR_CACHE_DIR"]
    assert own_variables({"TORCHINDUCTOR_CACHE_DIR"}) == ["TORCH_EXTENSIONS_DIR"]
    assert "TRITON_CACHE_DIR" not in own_variables({"TRITON_CACHE_DIR"})


@pytest.mark.parametrize(("name", "value"), [("", "of"), ("_SIZE", "10"), ("_SIZE", "0g")])
def test_a_wrong_setting_is_refused_by_name(monkeypatch, name, value):
    monkeypatch.setenv(f"GPULANE_COMPILE_CACHE{name}", value)
    with pytest.raises(InputError, match=f"GPULANE_COMPILE_CACHE{name} must be"):
        read_settings()
