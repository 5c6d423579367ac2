"""Fixtures that the tests of several packages share."""

import time

import pytest

from gpulane.clients.docker.builders import find_buildx
from gpulane.clients.registry.credentials import credentials_for
from gpulane.remote.jenkins import builds
from gpulane.util import retry
from support import results
from support.containers import Project
from support.github import GitHub
from support.history import Life
from support.jenkins import Jenkins
from support.publishing import HEAD, Desk


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GPULANE_RETRY_SECONDS", "0")
    find_buildx.cache_clear()
    credentials_for.cache_clear()
    return Project(tmp_path / "my prøject")


@pytest.fixture
def life(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "_clock", iter(time.time, None))
    made = Life(tmp_path)
    monkeypatch.chdir(made.root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return made


@pytest.fixture
def hub(monkeypatch):
    with GitHub() as stand_in:
        monkeypatch.setenv("GITHUB_API_URL", stand_in.url)
        stand_in.add_pull(7, HEAD, files=["src/tinyops/norm.py"])
        yield stand_in


@pytest.fixture
def desk(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Desk(hub, tmp_path)


@pytest.fixture
def sleeps(monkeypatch):
    """The waits that were asked for. The clocks move on by them, and nothing waits."""
    asked = []
    monotonic, wall = time.monotonic, time.time
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(asked))
    monkeypatch.setattr(time, "time", lambda: wall() + sum(asked))
    real = time.sleep
    # subprocess polls with short sleeps of its own.
    monkeypatch.setattr(
        time, "sleep", lambda seconds: asked.append(seconds) if seconds > 0.1 else real(seconds)
    )
    return asked


@pytest.fixture
def quick_and_private(monkeypatch, tmp_path):
    """Makes retries and polls quick, and keeps requests from a proxy and the user's credentials."""
    monkeypatch.setattr(retry, "_backoff", lambda _: 0.01)
    monkeypatch.setattr(builds, "POLL_SECONDS", 0.001)
    monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def jenkins(monkeypatch):
    with Jenkins() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def elsewhere():
    """Another host, as far as credentials go."""
    with Jenkins(public=True) as server:
        yield server
