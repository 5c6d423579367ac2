"""The pytest plugin that holds back tests whose marker asks for more GPUs than this process has."""

import re
from typing import Any

import pytest

from .task import Task

_ABOUT_GPUS = re.compile(r"gpu|device|world_size|nproc|ranks|^(?:n|num|count)$")


class GpuMarker:
    def __init__(self, task: Task) -> None:
        self._gpus = task.gpus
        entries = (entry.partition("=") for entry in task.gpus_marker)
        self._defaults = {name: int(count) if count else None for name, _, count in entries}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Skips before `skipif` and fixtures, which would judge by too few GPUs. gpulane reads the reason."""
        if self._gpus and not item.get_closest_marker("skip"):
            wanted = max((self._wanted(item, name) for name in self._defaults), default=0)
            if wanted > self._gpus:
                pytest.skip(f"gpulane: it is marked for {wanted} GPUs")

    def _wanted(self, item: pytest.Item, name: str) -> int:
        """Reads the nearest marker, or else a parameter or a class's attribute of that name."""
        if (marker := item.get_closest_marker(name)) is None:
            parameters = getattr(getattr(item, "callspec", None), "params", {})
            own = parameters.get(name, getattr(getattr(item, "cls", None), name, None))
            return _count(own) or 0
        named = [value for key, value in marker.kwargs.items() if _ABOUT_GPUS.search(key)]
        counts = (count for value in (*named, *marker.args[:1]) if (count := _count(value)) is not None)
        if (count := next(counts, self._defaults[name])) is None:
            remedy = f'give it one, or write "{name}=2" in `gpus_marker`'
            pytest.fail(f"The marker {name} gives no number of GPUs; {remedy}", pytrace=False)
        return count


def _count(value: object) -> int | None:
    """Reads a number, or a list of those with which the test runs in turn."""
    values: Any = value if isinstance(value, list | tuple) else [value]
    return max(values) if values and all(type(one) is int for one in values) else None
