"""The project behind the stored samples. `python -m support.samples FOLDER`, in tests/, writes a new set."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from gpulane.model.images import ResolvedImage
from gpulane.model.publishing import Stamp
from gpulane.publish.ordering import stamped
from gpulane.results.handoffs import write_handoff
from support.cli import gpulane

MADE_IN = Path("/tmp/sample")
STAMP = Stamp(commit="a1" * 20, series="5e1f", run=12, attempt=2)
IMAGE = f"registry.example.org/team/ci:rocm@sha256:{'0' * 64}"


def git(root, *args):
    """With nothing of this machine in a commit, so that its hash is the same everywhere."""
    fixed = {"NAME": "A", "EMAIL": "a@example.org", "DATE": "2026-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in fixed.items()}
    env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *args], cwd=root, env=env, text=True).strip()


def check_out(samples, root):
    """A repository in which `main` passes test_breaks, and `change`, checked out, does not."""
    root.mkdir(parents=True)
    for file in (samples / "project").glob("*.*"):
        (root / file.name).write_bytes(file.read_bytes())
    (root / ".gitignore").write_text("__pycache__\nbuilt.txt\nmetrics.txt\n")
    git(root, "init", "-q", "-b", "main")
    for branch, answer in (("main", "right"), ("change", "wrong")):
        git(root, "checkout", "-q", "-B", branch)
        (root / "answer.txt").write_text(answer)
        git(root, "add", "-A")
        git(root, "commit", "-q", "-m", answer)
    return root


def make(samples):
    root = check_out(samples, MADE_IN / "project")

    def call(*args):
        done = gpulane(*args, cwd=root, env={"NODE_NAME": "node-1", "XDG_CACHE_HOME": str(MADE_IN / "cache")})
        assert done.code in (0, 1), done.stderr
        return done.stdout

    git(root, "checkout", "-q", "main")
    call("run", "--out", "../base")
    call("history", "add", "../base", "--history", "../history")
    git(root, "checkout", "-q", "change")
    call("run", "--out", "../results", "--history", "../history", "--base", "main")
    call("bisect", "checks.py::test_breaks", "--good", "main", "--repeat", "1", "--out", "../bisect")
    call("plan", "--config", "fleet.toml", "--branch", "main", "--out", "../fleet")
    image = ResolvedImage(plan="1", name="rocm", reference=IMAGE, in_registry=True, created=1.7e9)
    write_handoff(MADE_IN / "fleet", image)
    comment = stamped(call("publish", "../results", "--dry-run"), "gpulane", STAMP)
    (samples / "comment.md").write_text(comment)
    for name in ("results", "history", "fleet"):
        shutil.copytree(
            MADE_IN / name, samples / name, ignore=shutil.ignore_patterns("logs", "*.html", ".gitignore")
        )
    shutil.copy(MADE_IN / "bisect/bisect.json", samples)
    shutil.rmtree(MADE_IN)


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
