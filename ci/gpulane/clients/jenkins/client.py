"""Sends requests to one controller, with credentials, time-outs, retries and clear errors.

python-jenkins sends them and fetches the crumb. Its getters are not used, since they report a 502 or 503 as
"does not exist" and hold whole logs in memory.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import urlsplit

import jenkins
import msgspec
import requests

from gpulane.clients.jenkins.address import is_under, split_url
from gpulane.clients.jenkins.transport import Login, Transport
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError, configured_patience, parse_retry_after, retrying

T = TypeVar("T")

TIMEOUT = (10.0, 120.0)  # to connect, and between bytes; Jenkins prepares a long log before it sends any

_CHUNK = 1 << 16
_MAX_REPLY = 256 << 20
_FIRST_CONTACT_PATIENCE = 10.0  # a host that has never answered is more likely mistyped than restarting
_TRIES_AT_A_500 = 3  # it is an exception in Jenkins, which seldom goes away


class MissingError(ServiceError):
    def __init__(self, url: str) -> None:
        super().__init__(None, f"{url} does not exist")


class RefusedError(InputError):
    pass


class Controller:
    """A Jenkins controller. Methods raise ServiceError, or RefusedError if access is denied."""

    def __init__(self, root: str, env: Mapping[str, str]) -> None:
        self.root = root
        self._configured = env.get("JENKINS_URL", "").strip()
        if self._configured:
            split_url(self._configured, "JENKINS_URL")
        self._trusted = bool(self._configured) and is_under(root, self._configured)
        self._login = _login(env) if self._trusted else None
        self._answered = False
        self._exceptions: Counter[str] = Counter()
        self._api = Transport(root, self._login, TIMEOUT, self._check, trusted=self._trusted)

    def retrying(self, action: Callable[[], T]) -> T:
        patience = configured_patience()
        return retrying(
            action, patience=patience if self._answered else min(patience, _FIRST_CONTACT_PATIENCE)
        )

    def get(self, url: str, shape: type[T], **query: str | int) -> T | None:
        """Fetches and decodes JSON. Returns None if there is no such thing."""
        try:
            body = self.download(url, _MAX_REPLY, **query)
            return None if body is None else msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ServiceError(
                None,
                f"{url} did not answer as Jenkins does ({error})",
                action="Check the URL, and that no sign-in page stands before the controller.",
            ) from None

    def download(self, url: str, limit: int, /, **query: str | int) -> bytes | None:
        def attempt() -> bytes:
            body = bytearray()
            for chunk in self.stream(url, **query):
                body += chunk
                if len(body) > limit:
                    raise ServiceError(None, f"{url} is larger than the limit of {limit:,} bytes")
            return bytes(body)

        try:
            return self.retrying(attempt)
        except MissingError:
            return None

    def stream(self, url: str, **query: str | int) -> Iterator[bytes]:
        """Yields a download in chunks. It tries once, since only the caller can undo half a download."""
        with self.open(url, **query) as response:
            yield from response.iter_content(_CHUNK)

    @contextmanager
    def open(self, url: str, **query: str | int) -> Iterator[requests.Response]:
        request = requests.Request("GET", url, params=query)
        with (
            self._translating(),
            self._api.jenkins_request(request, add_crumb=False, stream=True) as response,
        ):
            yield response

    def fetch_crumb(self) -> None:
        """Fetches a crumb. Call it before `post`, so its failure is not taken for a POST of unknown fate."""

        def attempt() -> None:
            self._api.crumb = None
            try:
                with self._translating():
                    self._api.maybe_add_crumb(requests.Request())
            except MissingError:
                self._api.crumb = False
            except (ValueError, KeyError, TypeError):
                raise ServiceError(None, f"{self.root} gave a crumb that cannot be read") from None

        self.retrying(attempt)

    def post(self, url: str, form: Mapping[str, str]) -> str:
        """Posts a form, and returns where the answer points. It is sent again only for a stale crumb."""
        try:
            return self._post(url, form)
        except RefusedError:
            stale = self._api.crumb
            self.fetch_crumb()
            if self._api.crumb == stale:
                raise
        return self._post(url, form)

    def _post(self, url: str, form: Mapping[str, str]) -> str:
        with self._translating():
            response = self._api.jenkins_request(requests.Request("POST", url, data=form))
        return str(response.headers.get("Location", ""))

    def _check(self, response: requests.Response, **_: object) -> None:
        """Raises for a failed answer before python-jenkins can, which calls most errors a failed login."""
        status, url = response.status_code, response.url.partition("?")[0]
        self._answered = True
        if status < 400:
            self._exceptions.pop(url, None)
            return
        response.close()
        if status == 404:
            raise MissingError(url)
        if status in (401, 403):
            raise RefusedError(f"{url}: Jenkins refused (HTTP {status}); {self.access_advice(status)}")
        self._exceptions[url] += status == 500
        raise ServiceError(
            "rate-limit" if status == 429 else "network" if status >= 500 else None,
            f"{url} answered HTTP {status}",
            retry_after=parse_retry_after(response.headers.get("Retry-After")),
            lasting=self._exceptions[url] >= _TRIES_AT_A_500,
        )

    def access_advice(self, status: int = 403) -> str:
        if self._login and status == 401:
            return "check JENKINS_USER, and renew JENKINS_API_TOKEN"
        if self._login:
            return "check that JENKINS_USER has the permission for it"
        if self._configured and not self._trusted:
            return f"no credentials were sent, since they are for JENKINS_URL, which is not {self.root}"
        return f"to log in, set JENKINS_URL={self.root}, JENKINS_USER and JENKINS_API_TOKEN"

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Turns the libraries' errors into ServiceError. Their text could quote a header or signed link."""
        host = urlsplit(self.root).netloc
        try:
            yield
        except requests.exceptions.SSLError:
            action = "If a private authority signed it, name that authority's file in REQUESTS_CA_BUNDLE."
            summary = f"{host} has a certificate that is not trusted, or does not speak TLS"
            raise ServiceError("network", summary, action=action, lasting=True) from None
        except (jenkins.TimeoutException, requests.Timeout):
            raise ServiceError("network", f"{host} did not answer in time") from None
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            raise ServiceError("network", f"the connection to {host} failed or broke off") from None
        except (requests.RequestException, jenkins.JenkinsException) as error:
            raise ServiceError(None, f"a request to {host} failed ({type(error).__name__})") from None


def _login(env: Mapping[str, str]) -> Login:
    user, token = env.get("JENKINS_USER", "").strip(), env.get("JENKINS_API_TOKEN", "").strip()
    if token and not user:
        raise InputError("JENKINS_API_TOKEN is set, but not JENKINS_USER; set it to the token's owner")
    # Jenkins' own images set JENKINS_USER, to the account that the process runs as.
    return (user, token) if token else None
