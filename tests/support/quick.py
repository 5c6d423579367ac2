"""`--quick`: runs only the tests that start no process and open no socket.

No test is marked. One is skipped at the moment when it tries either, so the choice cannot go stale.
"""

import multiprocessing.util
import sys

import pytest

EVENTS = {"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system", "socket.bind", "socket.connect"}
REASON = "not quick"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip tests that start a process or need a service")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(Quick())


class Quick:
    def __init__(self):
        self.watching = self.tried = False
        sys.addaudithook(self.audit)
        spawn = multiprocessing.util.spawnv_passfds  # it raises no audit event
        multiprocessing.util.spawnv_passfds = lambda *given: self.audit("os.fork", given) or spawn(*given)

    def audit(self, event, arguments):
        if self.watching and event in EVENTS:
            self.tried = True
            pytest.skip(REASON)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.watching, self.tried = True, False
        try:
            return (yield)
        finally:
            self.watching = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if self.tried and report.when != "teardown":  # the skip may have been raised in another thread
            report.outcome, report.longrepr = "skipped", (str(item.path), None, REASON)
        return report
