"""Sends requests through python-jenkins, so that nothing private reaches another host."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

import jenkins
import requests

Login = tuple[str, str] | None
_EXTRA_HEADERS = "JENKINS_API_EXTRA_HEADERS"


class Transport(jenkins.Jenkins):  # type: ignore[misc]
    """Adds credentials to each request, and follows redirects itself.

    requests would send the crumb, a proxy's headers and the cookie along with a redirect to another host.
    """

    def __init__(
        self, root: str, login: Login, timeout: object, check: Callable[..., None], *, trusted: bool
    ) -> None:
        # With these, python-jenkins would log the headers, send them anywhere, and accept any certificate.
        hidden = {
            name: os.environ.pop(name) for name in {_EXTRA_HEADERS, "PYTHONHTTPSVERIFY"} & {*os.environ}
        }
        try:
            super().__init__(root, timeout=timeout)
        finally:
            os.environ.update(hidden)
        lines = hidden.get(_EXTRA_HEADERS, "").split("\n") if trusted else []
        fields = (line.split(":", 1) for line in lines if ":" in line)
        self._proxy_headers = {name: value.strip() for name, value in fields}
        self._basic_auth = login and (login[0].encode(), login[1].encode())
        self._check = check

    def jenkins_request(
        self, req: requests.Request, add_crumb: bool = True, resolve_auth: bool = False, stream: bool = False
    ) -> requests.Response:
        at_home, targets = True, list[str]()

        def hold_redirect(response: requests.Response, **_: Any) -> None:
            if response.is_redirect:
                targets.append(urljoin(response.url, response.headers.pop("Location")))

        hooks = {"response": [self._check, hold_redirect]}
        for _ in range(requests.models.DEFAULT_REDIRECT_LIMIT):
            if at_home:
                req.auth, req.hooks = self._basic_auth, hooks
                req.headers.update(self._proxy_headers)
                response: requests.Response = super().jenkins_request(req, add_crumb, False, stream)
            else:  # an `auth` of our own keeps requests from looking in .netrc
                response = requests.get(
                    req.url, hooks=hooks, stream=stream, timeout=self.timeout, auth=lambda bare: bare
                )
            if not targets:
                return response
            response.close()
            target = response.headers["Location"] = targets.pop()
            if req.method == "POST":  # the redirect is its answer, and following it could repeat the POST
                return response
            at_home = at_home and not requests.Session().should_strip_auth(self.server, target)  # type: ignore[no-untyped-call]
            req = requests.Request("GET", target)
        raise requests.TooManyRedirects
