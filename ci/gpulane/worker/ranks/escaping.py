"""Finds an error that is sure to fail the running test, while a `finally` block or a tear-down holds it up.

pytest sees an error only once all clean-up is done, and a clean-up that waits for the other ranks never is.
Whatever might still catch the error counts as catching it, so a test that would pass is never failed here.
"""

import ast
import builtins
import functools
import inspect
import linecache
import textwrap
import unittest
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import pytest

# The functions of pytest and unittest that call the user's code, with the phase of each.
_CALLERS = {
    "call_fixture_func": "setup",
    "_callSetUp": "setup",
    "pytest_pyfunc_call": "call",
    "_callTestMethod": "call",
    "_callTearDown": "call",
    "_teardown_yield_fixture": "teardown",
}
_EXCUSING = {"skip", "xfail", "wasxfail", "force_result"}
_JUMPS = (ast.Return, ast.Break, ast.Continue)


class HeldError(NamedTuple):
    error: BaseException
    phase: str
    shared_fixture: bool


def held_error(frame: FrameType, handled: BaseException | None) -> HeldError | None:
    """Looks at a thread, given its innermost frame and the exception that it is handling."""
    stack = list(_outwards(frame))
    phase = _phase_of_escape(handled, stack) if handled else None
    if handled and phase and _is_failure(handled):
        return HeldError(handled, phase, any(map(_is_shared_fixture, stack)))
    # pytest keeps the errors of tear-downs until it has run them all.
    for one in stack:
        if _package(one) == "_pytest" and one.f_code.co_name in ("finish", "teardown_exact"):
            kept = [*one.f_locals.get("exceptions", ()), *one.f_locals.get("these_exceptions", ())]
            if error := next(filter(_is_failure, kept), None):
                return HeldError(error, "teardown", _is_shared_fixture(one))
    return None


def may_excuse_errors(config: pytest.Config) -> bool:
    """Whether a hook of a conftest or a plugin seems to turn errors into skips, as some do for an OOM."""
    names = ("pytest_runtest_call", "pytest_pyfunc_call", "pytest_runtest_makereport")
    hooks = (hook.function for name in names for hook in getattr(config.hook, name).get_hookimpls())
    codes = (getattr(hook, "__code__", None) for hook in hooks if not hook.__module__.startswith("_pytest"))
    return any(_EXCUSING.intersection(code.co_names) or "skipped" in code.co_consts for code in codes if code)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_failure(error: BaseException) -> bool:
    is_skip = isinstance(error, unittest.SkipTest | pytest.xfail.Exception)
    return isinstance(error, Exception | pytest.fail.Exception) and not is_skip


def _is_shared_fixture(frame: FrameType) -> bool:
    owner = frame.f_locals.get("self") if frame.f_code.co_name in ("execute", "finish") else None
    return str(getattr(owner, "scope", "function")) != "function" and _package(frame) == "_pytest"


def _phase_of_escape(error: BaseException, stack: list[FrameType]) -> str | None:
    reached = error.__traceback__.tb_frame if error.__traceback__ else None
    for frame in stack[stack.index(reached) :] if reached in stack else ():
        if _package(frame) in ("_pytest", "unittest") and frame.f_code.co_name in _CALLERS:
            return _CALLERS[frame.f_code.co_name] if frame is not reached else None
        if _package(frame) != "contextlib" and _may_stop(error, frame):
            return None
    return None


def _may_stop(error: BaseException, frame: FrameType) -> bool:
    """Whether a statement around the frame's current line may keep the error from leaving the frame."""
    line, tree = frame.f_lineno or 0, _parsed(frame.f_code.co_filename)
    if not (tree and line):
        return True
    for node in ast.walk(tree):
        if not isinstance(node, ast.stmt) or node.lineno < frame.f_code.co_firstlineno:
            continue
        if not _holds([node], line):
            continue
        if isinstance(node, ast.Try):
            tried = [one for one in node.handlers if _holds(node.body, line) and _takes(one, error, frame)]
            entered = [one for one in node.handlers if _holds(one.body, line)]
            if _has(node.finalbody, _JUMPS) or not all(map(_raises_again, [*tried, *entered])):
                return True
        elif isinstance(node, ast.With):
            if any(_may_suppress(_value(item.context_expr, frame)) for item in node.items):
                return True
        elif type(node).__name__ in ("AsyncWith", "TryStar"):
            return True
    return False


@functools.lru_cache(maxsize=32)
def _parsed(file: str) -> ast.Module | None:
    source = "".join(linecache.getlines(file))
    return ast.parse(source) if source else None


def _holds(block: list[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)


def _has(block: list[ast.stmt], kinds: tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for statement in block for node in ast.walk(statement))


def _raises_again(handler: ast.ExceptHandler) -> bool:
    *others, last = handler.body
    return isinstance(last, ast.Raise) and not last.exc and not _has(others, (*_JUMPS, ast.Raise))


def _takes(handler: ast.ExceptHandler, error: BaseException, frame: FrameType) -> bool:
    names = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    kinds = (_value(name, frame) for name in names)
    return any(not isinstance(kind, type) or isinstance(error, kind) for kind in kinds)


def _value(node: ast.expr | None, frame: FrameType) -> Any:
    """Looks up a dotted name, or the one that is called, and runs none of the user's code."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute) and not isinstance(node.value, ast.Call):
        return inspect.getattr_static(_value(node.value, frame), node.attr, None)
    if isinstance(node, ast.Name):
        return {**vars(builtins), **frame.f_globals, **frame.f_locals}.get(node.id)
    return None


def _may_suppress(manager: Any) -> bool:
    """Judges a context manager, its class or its generator by the source."""
    if manager is builtins.open:
        return False
    if inspect.isfunction(manager):
        body = _body(generator := inspect.unwrap(manager))
        if not (inspect.isgeneratorfunction(generator) and body):
            return True
        handlers = (node for one in body for node in ast.walk(one) if isinstance(node, ast.ExceptHandler))
        return _has(body, (ast.With, ast.Return)) or not all(map(_raises_again, handlers))
    body = _body(inspect.getattr_static(manager, "__exit__", None))
    results = (node.value for one in body for node in ast.walk(one) if isinstance(node, ast.Return))
    return not body or any(one and (not isinstance(one, ast.Constant) or one.value) for one in results)


def _body(function: Any) -> list[ast.stmt]:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, TypeError, SyntaxError):
        return []
