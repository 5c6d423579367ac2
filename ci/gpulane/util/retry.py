"""Describes failures of an outside service, and retries them by their cause."""

import logging
import math
import os
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential_jitter

from gpulane.util.console import say
from gpulane.util.errors import InputError

T = TypeVar("T")

_PATIENCE_VARIABLE = "GPULANE_RETRY_SECONDS"
_DEFAULT_PATIENCE = 180.0
_backoff = wait_exponential_jitter(max=30, jitter=0.5)


class ServiceError(Exception):
    """A service failed. `cause` is an infra cause, or None if the evidence does not say whose fault it is."""

    def __init__(
        self,
        cause: str | None,
        summary: str,
        *,
        detail: str = "",
        action: str | None = None,
        retry_after: float | None = None,
        lasting: bool = False,
    ) -> None:
        super().__init__(summary)
        self.cause = cause
        self.summary = summary
        self.detail = detail  # the service's own words
        self.action = action
        self.retry_after = retry_after
        self.passing = cause in ("network", "rate-limit") and not lasting  # waiting may help


def parse_retry_after(header: str | None) -> float | None:
    """Converts a Retry-After header, which holds seconds or a date, to seconds from now."""
    if not header:
        return None
    try:
        seconds = (
            float(header)
            if header.strip().isdigit()
            else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0)


def configured_patience() -> float:
    text = os.environ.get(_PATIENCE_VARIABLE) or str(_DEFAULT_PATIENCE)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{_PATIENCE_VARIABLE} must be a number of seconds, not {text!r}")
    return seconds


def retrying(
    action: Callable[[], T], *, renew: Callable[[], bool] | None = None, patience: float | None = None
) -> T:
    """Waits out a network fault or rate limit, and renews a refused credential once. Nothing else is retried.

    `renew` says whether it got a new credential. `patience` counts from the first failure, since a pull may
    well have run for longer than that before it broke.
    """
    patience = configured_patience() if patience is None else patience
    try:
        return _backing_off(action, patience)
    except ServiceError as error:
        if error.cause != "registry-auth" or renew is None or not renew():
            raise
        say(f"{error.summary}; trying again with a renewed credential")
    return _backing_off(action, patience)


def _backing_off(action: Callable[[], T], patience: float) -> T:
    first_failure = math.inf

    def out_of_patience(state: RetryCallState) -> bool:
        nonlocal first_failure
        first_failure = min(first_failure, time.monotonic())
        error = _error(state)
        logging.getLogger(__name__).debug("try %d failed: %s: %s", state.attempt_number, error, error.detail)
        return time.monotonic() + state.upcoming_sleep >= first_failure + patience

    policy = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, ServiceError) and error.passing),
        wait=_wait,
        stop=out_of_patience,
        before_sleep=lambda state: say(
            f"{_error(state).summary}; trying again in {state.upcoming_sleep:.0f} s"
        ),
        reraise=True,
    )
    return policy(action)


def _error(state: RetryCallState) -> ServiceError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, ServiceError)
    return error


def _wait(state: RetryCallState) -> float:
    return max(_error(state).retry_after or 0.0, _backoff(state))
