import pytest


@pytest.fixture(autouse=True)
def _always(quick_and_private):
    pass
