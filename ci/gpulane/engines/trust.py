"""Names the secrets that the code under test must not get."""

import os
from collections.abc import Iterable

from gpulane.engines.detect import is_untrusted
from gpulane.model.images import Image
from gpulane.model.plan import Plan
from gpulane.model.project import Suite

# Builds and tests run a pull request's code, so they get none of the CI engine's own credentials.
CI_CREDENTIALS = frozenset(
    {
        *("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "ACTIONS_RUNTIME_TOKEN"),
        *("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_URL"),
        *("JENKINS_API_TOKEN", "JENKINS_SECRET"),
    }
)


def withheld_variables(plan: Plan, suite: Suite | None = None) -> frozenset[str]:
    """Names the variables to keep from commands on the host, which inherit all the rest.

    The pipelines hand every suite's secrets to every test job, so each suite gets only its own from here.
    """
    listed = {name for other in plan.suites.values() for name in other.all_secrets}
    own = granted_secrets(suite, plan.images.values()) if suite else ()
    return _credentials(plan.images.values()) | listed.difference(own)


def granted_secrets(suite: Suite, images: Iterable[Image]) -> tuple[str, ...]:
    """Names those of a suite's secrets that it gets. An engine passes one that nobody stored as empty."""
    if not suite.secrets or is_untrusted():
        return ()
    never = _credentials(images)
    return tuple(name for name in suite.secrets if os.environ.get(name) and name not in never)


def missing_secrets(suite: Suite, images: Iterable[Image]) -> str | None:
    """Says which of its secrets a suite does not get, and why."""
    granted = granted_secrets(suite, images)
    if not (missing := ", ".join(name for name in suite.secrets or () if name not in granted)):
        return None
    why = "the code may be a fork's" if is_untrusted() else "not set here, or a registry's password"
    return f"Suite {suite.name} runs without the secrets {missing}: {why}."


def _credentials(images: Iterable[Image]) -> frozenset[str]:
    logins = (image.spec.login for image in images)
    return CI_CREDENTIALS | {login.password_env for login in logins if login and login.password_env}
