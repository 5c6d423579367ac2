"""Sends requests to one repository, each with a time-out and bounded retries.

PyGithub sends them, with its own retries off: they would repeat a POST, and wait out any rate limit.
Its objects are not used, since they make further requests when an attribute is read.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from github import Auth, Github
from requests.utils import parse_header_links

from gpulane import __version__
from gpulane.model.github import User
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError, parse_retry_after, retrying

T = TypeVar("T")
Headers = Mapping[str, str]

PUBLIC_API = "https://api.github.com"
TIMEOUT_SECONDS = 30
_MAX_PAGES = 100
_SECONDARY_LIMIT_SECONDS = 60.0
_REPOSITORY = re.compile(r"[\w-]+/(?!\.\.?$)[\w.-]+", re.ASCII)
ACTIONS_BOT = "github-actions[bot]"


class Refused(ServiceError):
    """GitHub understood the request, and asking again will not change its answer."""

    def __init__(self, status: int, summary: str) -> None:
        super().__init__("credentials" if status in (401, 403) else None, summary)
        self.status = status


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppresses a refusal that has one of these HTTP statuses."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in statuses:
            raise


def api_url(env: Mapping[str, str]) -> str:
    url = (env.get("GITHUB_API_URL", "").strip() or PUBLIC_API).rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in url:
        raise InputError("GITHUB_API_URL must look like https://HOST/api/v3, with no user name or password")
    return url


def require_same_host(env: Mapping[str, str], page_url: str) -> None:
    """Refuses a page of another GitHub than the API's, which must not get its token or question."""
    api = urlsplit(api_url(env))
    site = urlsplit(page_url).netloc.lower().rpartition("@")[2].removeprefix("www.")
    if api.netloc.lower() in (site, f"api.{site}"):
        return
    # An address in neither of GitHub's two forms is a proxy's, and does not tell which site is behind it.
    proxied = api.path != "/api/v3" and not api.netloc.startswith("api.")
    if not (proxied and site in ("github.com", urlsplit(env.get("GITHUB_SERVER_URL", "")).netloc.lower())):
        raise InputError(
            f"{site} is not the GitHub that GITHUB_API_URL names ({api.netloc}), so no request was made; "
            "set GITHUB_API_URL to its API, which for Enterprise Server is https://HOST/api/v3"
        )


def check_repository(repo: str) -> str:
    if not _REPOSITORY.fullmatch(repo):
        raise InputError(f"{repo!r} is not a repository; write it as OWNER/NAME")
    return repo


class Client:
    def __init__(self, api: str, repo: str, token: str | None) -> None:
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("GITHUB_TOKEN holds a space or a character that no token has; set it again")
        self.api, self.repo = api, check_repository(repo)
        self.token = token or ""
        self._requester = Github(
            auth=Auth.Token(token) if token else None,
            base_url=api,
            timeout=TIMEOUT_SECONDS,
            user_agent=f"gpulane/{__version__}",
            retry=0,
            seconds_between_requests=None,
            seconds_between_writes=None,
        ).requester

    @classmethod
    def from_env(cls, env: Mapping[str, str], repo: str) -> Self:
        token = env.get("GITHUB_TOKEN", "").strip()
        if not token:
            raise InputError(f"GITHUB_TOKEN is not set; set it to a token for {repo}")
        return cls(api_url(env), repo, token)

    def get(self, path: str, kind: type[T]) -> T:
        """Fetches one object. `path` is relative to the repository, as everywhere."""
        return self._typed(retrying(partial(self._send, "GET", self._url(path)))[1], kind)

    def find(self, path: str, kind: type[T]) -> T | None:
        with ignoring(404, 422):
            return self.get(path, kind)
        return None

    def pages(self, path: str, kind: type[T], key: str | None = None, **query: str) -> Iterator[T]:
        """Yields the items of every page. `key` names the list, in a reply that wraps it."""
        url, parameters = self._url(path), {**query, "per_page": "100"}
        for _ in range(_MAX_PAGES):
            headers, page = retrying(partial(self._send, "GET", url, parameters=parameters))
            items = page.get(key) if key and isinstance(page, dict) else page
            yield from (self._typed(item, kind) for item in self._typed(items, list))
            links = parse_header_links(headers.get("link", ""))
            following = next((link["url"] for link in links if link.get("rel") == "next"), None)
            if following is None:
                return
            url, parameters = self._on_this_host(following), {}
        raise ServiceError(None, f"GitHub lists more than {_MAX_PAGES} pages of {path}")

    def write(self, verb: str, path: str, body: object, kind: type[T]) -> T:
        """Sends a request that does no harm when it is repeated."""
        return self._typed(retrying(partial(self._send, verb, self._url(path), body))[1], kind)

    def write_once(
        self, verb: str, path: str, body: object, kind: type[T], done: Callable[[], T | None]
    ) -> T:
        """Sends a request that must not take effect twice. Before a retry, `done` looks whether it did."""
        in_doubt = False

        def attempt() -> T:
            nonlocal in_doubt
            if in_doubt and (result := done()) is not None:
                return result
            in_doubt = True
            return self._typed(self._send(verb, self._url(path), body)[1], kind)

        return retrying(attempt)

    def download(self, path: str) -> Iterator[bytes]:
        """Streams a file, with no retry. The signed link to it gets no token and appears in no message."""
        link = self._send("GET", self._url(path))[0].get("location", "")
        try:
            # An `auth` of our own keeps requests from looking in .netrc.
            with requests.get(link, stream=True, timeout=TIMEOUT_SECONDS, auth=lambda bare: bare) as reply:
                if not reply.ok:
                    summary = f"GitHub's storage answered {reply.status_code} for {path}"
                    # A 403 may be a link that has run out, and asking again gets a new one.
                    lasting = reply.status_code in (400, 401, 404, 410)
                    raise Refused(reply.status_code, summary) if lasting else ServiceError("network", summary)
                yield from reply.iter_content(1 << 20)
        except requests.RequestException as error:
            summary = f"The download of {path} from GitHub broke off ({type(error).__name__})"
            raise ServiceError("network", summary, lasting=isinstance(error, ValueError)) from None

    @property
    def login(self) -> str:
        """Returns the account that the token writes as, or most likely does."""
        return self.told_login or ACTIONS_BOT

    @cached_property
    def told_login(self) -> str | None:
        """Asks for the token's account. An App must use GraphQL, which a proxy or old server may refuse."""
        try:
            return self._typed(retrying(partial(self._send, "GET", "/user"))[1], User).login
        except Refused as refusal:
            if refusal.status == 401:
                raise
        query = {"query": "query { viewer { login } }"}
        try:
            _, reply = retrying(partial(self._send, "POST", self._requester.graphql_url, query))
            return str(reply["data"]["viewer"]["login"]).removesuffix("[bot]") + "[bot]"
        except (Refused, LookupError, TypeError):
            return None

    def _url(self, path: str) -> str:
        return f"/repos/{self.repo}/{path}"

    def _on_this_host(self, link: str) -> str:
        """Keeps only a link's path, since it may name a host that must not get the token."""
        parts = urlsplit(link)
        return f"{parts.path.removeprefix(urlsplit(self.api).path)}?{parts.query}"

    def _send(
        self, verb: str, url: str, body: object = None, parameters: dict[str, str] | None = None
    ) -> tuple[Headers, Any]:
        host, what = urlsplit(self.api).netloc, f"{verb} {urlsplit(url).path}"
        try:
            status, headers, text = self._requester.requestJson(verb, url, parameters, input=body)
        except requests.exceptions.SSLError:
            summary = f"No trusted TLS connection to {host}; for a private CA, set REQUESTS_CA_BUNDLE"
            raise ServiceError("network", summary, lasting=True) from None
        except requests.RequestException as error:
            raise ServiceError("network", f"{host} did not answer {what} ({type(error).__name__})") from None
        except RuntimeError:
            raise ServiceError(None, f"{host} redirected {what} elsewhere; check GITHUB_API_URL") from None
        try:
            reply = json.loads(text or "{}")
        except ValueError:
            reply = None
        if status >= 400 or (status >= 300 and verb != "GET"):
            raise _failure(status, headers, f"GitHub answered {status} to {what}", reply)
        return headers, reply

    def _typed(self, reply: object, kind: type[T]) -> T:
        try:
            return msgspec.convert(reply, kind)
        except msgspec.ValidationError as error:
            summary = f"{self.api} does not answer like GitHub's API ({error}); check GITHUB_API_URL"
            raise ServiceError(None, summary) from None


def _failure(status: int, headers: Headers, what: str, reply: object) -> ServiceError:
    message = " ".join(str(reply.get("message", "")).split())[:300] if isinstance(reply, dict) else ""
    summary = f"{what}: {message}" if message else what
    wait = parse_retry_after(headers.get("retry-after"))
    if status >= 500 or status == 408:
        return ServiceError("network", summary, retry_after=wait)
    reset = headers.get("x-ratelimit-reset", "")
    if wait is None and headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        wait = max(int(reset) - time.time(), 0.0) + 1
    if status == 429 or (status == 403 and (wait is not None or "rate limit" in message.lower())):
        wait = _SECONDARY_LIMIT_SECONDS if wait is None else wait
        return ServiceError("rate-limit", summary, retry_after=wait)
    return Refused(status, summary)
