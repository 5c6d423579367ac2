"""Names the secrets that the code under test must not get."""

from collections.abc import Iterable

from gpulane.model.images import Image

# Builds and tests run a pull request's code, so they get none of the CI engine's own credentials.
CI_CREDENTIALS = frozenset(
    {
        *("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "ACTIONS_RUNTIME_TOKEN"),
        *("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_URL"),
        *("JENKINS_API_TOKEN", "JENKINS_SECRET"),
    }
)


def withheld_variables(images: Iterable[Image]) -> frozenset[str]:
    """Names the variables to keep from commands on the host, which inherit all the rest."""
    logins = (image.spec.login for image in images)
    return CI_CREDENTIALS | {login.password_env for login in logins if login and login.password_env}
