"""Configs on which both engines are tried."""

BY_EVENT = """\
version = 1
target.a.arch = "cpu"
target.b.arch = "cpu"
suite.unit = { command = "false", on = ["pull_request && !draft", "push && main"] }
suite.nightly = { command = "true", on = "schedule:0 3 * * *", targets = "a" }
suite.slow = { command = "true", on = "manual" }
suite.weekly = { command = "true", on = "schedule:30 2 * * SAT" }
"""

STOPPING = """\
version = 1
max_failures = 1
target.a.arch = "cpu"
suite.first = { command = "python3 -c 'assert 1 == 2'" }
suite.second = { command = "python3 -c 'assert 1 == 2'" }
"""
