import pytest

from gpulane.caches.entries import FOLDERS


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULANE_CACHE_DIR", str(tmp_path / "cache"))
    for name in (*FOLDERS, "TRITON_HOME", "TRITON_CACHE_MANAGER"):
        monkeypatch.delenv(name, raising=False)
