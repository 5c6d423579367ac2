"""Names the secrets that the code under test must not get or show."""

import re
from collections.abc import Iterable, Mapping

from gpulane.model.images import Image

# Builds and tests run a pull request's code, so they get none of the CI engine's own credentials.
CI_CREDENTIALS = frozenset(
    {
        *("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "ACTIONS_RUNTIME_TOKEN"),
        *("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_URL"),
        *("JENKINS_API_TOKEN", "JENKINS_SECRET"),
    }
)

# As in the worker, which cannot share code with the rest.
SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|_PSW|(^|_)(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.IGNORECASE
)
SHORTEST_GUESSED = 8


def secret_values(env: Mapping[str, str]) -> list[str]:
    """Returns the values of the variables that GPULANE_SECRETS names, or whose names look secret."""
    named = env.get("GPULANE_SECRETS", "").replace(",", " ").split()
    return [
        value
        for name, value in env.items()
        if name in named or (SECRET_NAME.search(name) and len(value) >= SHORTEST_GUESSED)
    ]


def withheld_variables(images: Iterable[Image]) -> frozenset[str]:
    """Names the variables to keep from commands on the host, which inherit all the rest."""
    logins = (image.spec.login for image in images)
    return CI_CREDENTIALS | {login.password_env for login in logins if login and login.password_env}
