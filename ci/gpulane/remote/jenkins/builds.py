"""Starts a build, follows it, and triages it when it ends."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

from gpulane.clients.jenkins.address import Address, named_job, parse_address
from gpulane.clients.jenkins.builds import fetch_build, read_status
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.running import GrowingLog, read_queue_item, start_build
from gpulane.config.project import load_rules
from gpulane.model.report import Report
from gpulane.model.root_causes import make_finding
from gpulane.model.rules import Rule
from gpulane.remote.jenkins.console import Console
from gpulane.remote.urls import NoAnswerError, service_errors, triage_builds
from gpulane.util.console import say
from gpulane.util.errors import InputError

POLL_SECONDS = 2.0


def build_job(job: str, parameters: Sequence[str], *, timeout: float, log: TextIO) -> Report:
    address, values, rules = _locate(job), _parse_parameters(parameters), load_rules(None)
    if address.build:
        raise InputError(f"{address.url}: is a build; give its job's URL, or use `gpulane jenkins follow`")
    follower = _Follower(Controller(address.root, os.environ), time.monotonic() + timeout, log, rules)
    with service_errors():
        item = start_build(follower.controller, address, values)
        say(f"queued {address.name}")
        number = follower.wait_in_queue(address, item)
        if number is None:
            finding = make_finding("cancelled", None, f"{address.name} was cancelled while in the queue")
            return Report(verdict="cancelled", findings=(finding,))
        return follower.follow(address.at(number))


def follow_build(url: str, *, timeout: float, log: TextIO) -> Report:
    address = parse_address(url)
    follower = _Follower(
        Controller(address.root, os.environ), time.monotonic() + timeout, log, load_rules(None)
    )
    with service_errors():
        return follower.follow(address.at(read_status(follower.controller, address).number))


@dataclass
class _Follower:
    controller: Controller
    deadline: float
    log: TextIO
    rules: Sequence[Rule]

    def wait_in_queue(self, job: Address, item: int) -> int | None:
        """Waits for the build to start. Returns its number, or None if the item was cancelled."""
        said = None
        while True:
            state = read_queue_item(self.controller, job, item)
            if state.executable or state.cancelled:
                return state.executable.number if state.executable else None
            if state.why and state.why != said:
                said = state.why
                say(said)
            if not self._pause():
                raise NoAnswerError(f"--wait is over, and the build is still in the queue of {job.url}")

    def follow(self, build: Address) -> Report:
        say(f"following {build.url}")
        try:
            self._show_log(build)
            # The log is closed a moment before the result is set.
            while read_status(self.controller, build).building and self._pause():
                pass
        except KeyboardInterrupt:
            say(f"the build goes on at {build.url}")
            raise
        return triage_builds([fetch_build(self.controller, build)], self.rules)

    def _show_log(self, build: Address) -> None:
        log, console = GrowingLog(self.controller, build), Console(self.log)
        while True:
            lines = console.show(log.read())
            # A running build gives at most 10,000 lines a request, so a reader who is behind must not rest.
            if log.complete or not self._pause(rest=lines < 1000):
                break
        console.finish()

    def _pause(self, *, rest: bool = True) -> bool:
        """Sleeps until the next poll. Returns False once the time is up."""
        left = self.deadline - time.monotonic()
        if left > 0 and rest:
            time.sleep(min(POLL_SECONDS, left))
        return left > 0


def _locate(job: str) -> Address:
    if "://" in job:
        return parse_address(job)
    if root := os.environ.get("JENKINS_URL"):
        return named_job(root, job)
    raise InputError("JENKINS_URL is not set; set it, or give the job's URL")


def _parse_parameters(pairs: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for number, pair in enumerate(pairs, 1):
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise InputError(f"--param number {number} is not NAME=VALUE")  # its text may be a secret
        if name in values:
            raise InputError(f"--param {name} is given twice")
        values[name] = value
    return values
