"""Finds what, other than a test itself, may fail a test or its session."""

import traceback
from collections.abc import Callable

import pytest

_END_OF_SESSION_HOOKS = ("pytest_runtestloop", "pytest_sessionfinish", "pytest_terminal_summary")


def raised_by_shared_fixture(error: BaseException) -> bool:
    """Whether an error came from the set-up or tear-down of a fixture whose scope is wider than a test."""
    # pytest charges it to the running test, and only its traceback shows whose it is.
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self") if frame.f_code.co_name in ("execute", "finish") else None
        if type(owner).__name__ == "FixtureDef" and getattr(owner, "scope", "function") != "function":
            return True
    members = getattr(error, "exceptions", ()) if type(error).__name__.endswith("ExceptionGroup") else ()
    return any(map(raised_by_shared_fixture, members))


def checks_session(config: pytest.Config) -> bool:
    """Whether a hook may fail the session: any of the project's own, or a plugin's that uses the status."""
    installed = {id(plugin) for plugin, _ in config.pluginmanager.list_plugin_distinfo()}
    for name in _END_OF_SESSION_HOOKS:
        for hook in getattr(config.hook, name).get_hookimpls():
            package = str(hook.function.__module__).partition(".")[0]
            if package in ("_pytest", __package__):
                continue
            names = getattr(getattr(hook.function, "__code__", None), "co_names", ())
            if id(hook.plugin) not in installed or "exitstatus" in names:
                return True
    return False


def watch_exit_status(session: pytest.Session, on_failure: Callable[[], None]) -> None:
    """Calls back when a hook sets a failing exit status. After a failed test, that changes no value."""
    if _counts_further_failures(session):
        on_failure()

    def set_attribute(self: object, name: str, value: object) -> None:
        if name == "exitstatus" and value == pytest.ExitCode.TESTS_FAILED:
            on_failure()
        object.__setattr__(self, name, value)

    members = {"__slots__": (), "__setattr__": set_attribute}
    session.__class__ = type(type(session).__name__, (type(session),), members)


def _counts_further_failures(session: pytest.Session) -> bool:
    """Whether a hook has added to `testsfailed`, which is the other way to fail a session."""
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    if terminal is None:
        return False
    reports = (report for reports in terminal.stats.values() for report in reports)
    return session.testsfailed > sum(getattr(report, "failed", False) for report in reports)
