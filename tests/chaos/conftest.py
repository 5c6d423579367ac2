import pytest

from support.chaos.world import small_disk
from support.services import unavailable


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its `disk` is small, and may be filled."""
    folder = tmp_path_factory.mktemp("chaos")
    with small_disk(folder / "disk") as mounted:
        if not mounted:
            unavailable("only root can mount a small disk")
        yield folder
