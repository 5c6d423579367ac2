"""Which errors are sure to fail a test while its clean-up still runs."""

import contextlib
import sys
import tempfile
import unittest

import pytest
from _pytest.config import get_config

from gpulane.worker.ranks.escaping import held_error, may_excuse_errors

SOURCE = """
def case():
    {}
"""


@contextlib.contextmanager
def group(wait):
    try:
        yield
    finally:
        wait()


@contextlib.contextmanager
def forgiving():
    try:
        yield
    except KeyError:
        return


def helper(wait, error=KeyError):
    try:
        raise error("x")
    finally:
        wait()


def pytest_pyfunc_call(case):
    case()


@pytest.mark.parametrize(
    ("body", "is_sure"),
    [
        ("helper(wait)", True),
        ("with group(wait): raise KeyError", True),
        ("with tempfile.TemporaryDirectory(), open(__file__): helper(wait)", True),
        ("try: helper(wait)\n    except (OSError, ValueError): pass", True),
        ("try: raise KeyError\n    except KeyError:\n        wait()\n        raise", True),
        ("try: raise KeyError\n    except KeyError: wait()", False),
        ("try: helper(wait)\n    except LookupError: pass", False),
        ("try: helper(wait)\n    except: pass", False),
        ("try: helper(wait)\n    finally: return", False),
        ("with pytest.raises(KeyError): helper(wait)", False),
        ("with pytest.raises(KeyError), group(wait): raise KeyError", False),
        ("pytest.raises(KeyError, helper, wait)", False),
        ("unittest.TestCase().assertRaises(KeyError, helper, wait)", False),
        ("with contextlib.suppress(KeyError): helper(wait)", False),
        ("with forgiving(): helper(wait)", False),
        ("helper(wait, unittest.SkipTest)", False),
        ("try: pass\n    finally: wait()", False),
    ],
)
def test_only_an_error_that_nothing_can_catch_is_reported(tmp_path, body, is_sure):
    seen, file = [], tmp_path / "case.py"
    file.write_text(SOURCE.format(body))
    names = {**globals(), "tempfile": tempfile, "wait": lambda: seen.append(look())}
    exec(compile(file.read_text(), str(file), "exec"), names)
    as_pytest = type(helper)(pytest_pyfunc_call.__code__, {"__name__": "_pytest.python"})
    failed = False
    try:
        as_pytest(names["case"])
    except (KeyError, unittest.SkipTest) as error:
        failed = isinstance(error, KeyError)
    assert ([one and one.phase for one in seen], failed) == (["call" if is_sure else None], is_sure)


def look():
    return held_error(sys._getframe(), sys.exc_info()[1])


def test_an_earlier_tear_down_s_error_is_found_while_a_later_one_runs(request):
    seen = []
    fixture = request._get_active_fixturedef("tmp_path")
    fixture.addfinalizer(lambda: seen.append(look()))
    fixture.addfinalizer(lambda: {}["x"])
    with pytest.raises(KeyError):
        fixture.finish(request)
    assert [(type(one.error), one.phase, one.shared_fixture) for one in seen] == [
        (KeyError, "teardown", False)
    ]


def test_a_hook_that_turns_errors_into_skips_is_seen():
    class Plugin:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self):
            try:
                return (yield)
            except MemoryError:
                pytest.skip("out of memory")

    config = get_config()  # with pytest's own plugins only
    assert not may_excuse_errors(config)
    config.pluginmanager.register(Plugin())
    assert may_excuse_errors(config)
