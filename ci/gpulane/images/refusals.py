"""Turns what an engine or a registry refused into a finding. It imports neither's client, which is slow."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.root_causes import make_finding
from gpulane.util.retry import ServiceError


def service_finding(error: ServiceError) -> Finding:
    lines = error.detail.splitlines()[-3:] or [error.summary]
    return make_finding(
        "infra" if error.cause else "unknown",
        error.cause,
        error.summary,
        evidence=[Evidence("gpulane", 0, line) for line in lines],
        action=error.action,
    )


@contextmanager
def as_findings() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        raise FindingError(service_finding(error)) from None
