"""Digests that show whether two processes mean the same tests by the same ids.

pytest names most objects by position ("dtype0"). Drawn from a set, they change places between
processes while the ids stay the same, so two pieces could run one value twice and another never.
"""

import enum
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pytest

NAMED_BY_VALUE = (str, bytes, int, float, complex, enum.Enum, type(None))
ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
DEPTH, WIDTH, LENGTH = 3, 16, 200  # enough to tell parameters apart, however large they are


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:16]


def parameter_digests(tests: Mapping[str, pytest.Item]) -> dict[str, tuple[str, str]]:
    """Returns two digests of each function's values: in the order of their ids, and sorted.

    Values that only change places differ in the first alone. Random ones differ in both, and lose nothing.
    """
    values = defaultdict(list)
    for test in sorted(tests):
        parameters = getattr(getattr(tests[test], "callspec", None), "params", {})
        if not all(isinstance(value, NAMED_BY_VALUE) for value in parameters.values()):
            function = test.partition("::")[2].partition("[")[0]
            values[function].append(_describe(list(parameters.values()), DEPTH + 1))
            # Apart, so that random elements cannot hide that shapes changed places.
            if elements := "".join(map(_first_elements, parameters.values())):
                values[f"{function} (elements)"].append(elements)
    return {function: (digest(texts), digest(sorted(texts))) for function, texts in values.items()}


def _first_elements(value: Any) -> str:
    """Describes how an array, or a tensor on the CPU, begins. Reading one on a GPU would wait for it."""
    try:
        if type(value) in (list, tuple):
            return "".join(_first_elements(member) for member in value[:WIDTH])
        if hasattr(type(value), "tolist") and str(getattr(value, "device", "cpu")) == "cpu":
            return str(value[(slice(4),) * value.ndim].flatten()[:WIDTH].tolist())
    except Exception:  # a sparse tensor, or anything else with such a method
        pass
    return ""


def _describe(value: object, depth: int) -> str:
    try:
        return _describe_unguarded(value, depth)
    except Exception:  # a parameter's own attributes and repr may raise anything
        return type(value).__name__


def _describe_unguarded(value: object, depth: int) -> str:
    kind = type(value)
    if depth == 0:
        return repr(value)[:LENGTH] if isinstance(value, NAMED_BY_VALUE) else kind.__name__
    if kind in (list, tuple, set, frozenset, dict):
        assert isinstance(value, Iterable)
        members = list(value.items() if isinstance(value, dict) else value)
        if isinstance(value, set | frozenset):
            return str(sorted(_describe(member, depth - 1) for member in members))
        return str([_describe(member, depth - 1) for member in members[:WIDTH]])
    # Printing a tensor is slow, and waits for the GPU.
    if hasattr(kind, "shape") and not isinstance(value, type):
        return f"{kind.__name__}{getattr(value, 'shape', '')}{getattr(value, 'dtype', '')}"
    if kind.__repr__ is object.__repr__:
        return kind.__name__ + _describe(list(getattr(value, "__dict__", {}).values()), depth)
    return ADDRESS.sub("", repr(value)[:LENGTH])
