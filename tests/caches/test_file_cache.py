"""A cache changes nothing when it fails."""

import os

import pytest

from gpulane.util.cache import FileCache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("GPULANE_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return FileCache("values")


def test_a_cache_keeps_its_last_values(cache, tmp_path):
    for number in range(20):
        cache.put(b"%d" % number, b"value")
    assert len(list(tmp_path.glob("gpulane/values/*"))) == 8
    assert (cache.get(b"19"), cache.get(b"20")) == (b"value", None)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_a_damaged_value_is_a_miss(cache, tmp_path, damage):
    cache.put(b"key", b"value")
    assert cache.get(b"key") == b"value"
    (path,) = tmp_path.glob("gpulane/values/*")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(b"key") is None


def test_another_user_s_value_is_a_miss(cache, monkeypatch):
    cache.put(b"key", b"value")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.get(b"key") is None


def test_a_cache_that_cannot_be_written_is_empty(cache, tmp_path):
    (tmp_path / "gpulane").write_text("a file")
    cache.put(b"key", b"value")
    assert cache.get(b"key") is None
