"""Asks a registry about one repository, without pulling anything. Raises ServiceError, and never retries."""

import contextlib
import hashlib
import ipaddress
import re
import time
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.auth import AuthBase, HTTPBasicAuth

from gpulane.clients.registry.credentials import Credential, Credentials
from gpulane.model.references import DOCKER_HUB, Reference
from gpulane.util.retry import ServiceError, parse_retry_after

# Without the OCI types, a registry says that an OCI image does not exist.
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_CERTIFICATES = Path("/etc/docker/certs.d")


class NoRouteError(ServiceError):
    """No connection could be made at all."""


class _Bearer(AuthBase):
    """Sends a token, or no credential at all, which keeps requests from taking one from ~/.netrc."""

    def __init__(self, token: str | None = None) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class Registry:
    def __init__(
        self, reference: Reference, credentials: Credentials, *, insecure: bool = False, timeout: float = 20
    ) -> None:
        """Makes a client. It may use plain HTTP if `insecure`, or for a loopback address."""
        self.reference = reference
        self.credentials = credentials
        self._name = reference.registry
        self._host = "registry-1.docker.io" if self._name == DOCKER_HUB else self._name
        self._insecure = insecure or is_loopback(self._host)
        self._timeout = timeout

    def digest(self, version: str | None = None, *, would_push: bool = False) -> str | None:
        """The digest of a tag, or None if there is no such image.

        Quay and Artifactory refuse to show what does not exist. With `would_push`, a refusal therefore means
        that the image is missing, if the credential has the right to push it.
        """
        base, auth = self._sign_in("pull")
        url = f"{base}/v2/{self.reference.path}/manifests/{version or self.reference.version}"
        accept = {"Accept": ", ".join(_MANIFEST_TYPES)}
        # HEAD, since Docker Hub counts each GET as a pull.
        response = self._send("HEAD", url, auth, headers=accept)
        if response.status_code == 404:
            return None
        if response.status_code in (401, 403) and would_push and self._may_push():
            return None
        self._check(response, "pull")
        digest = response.headers.get("Docker-Content-Digest", "")
        if re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
            return digest
        response = self._send("GET", url, auth, headers=accept)
        self._check(response, "pull")
        if response.headers.get("Content-Type", "").split(";")[0] not in _MANIFEST_TYPES:
            raise ServiceError("network", f"{self._name} does not answer like a registry", lasting=True)
        return f"sha256:{hashlib.sha256(response.content).hexdigest()}"

    def check_push(self) -> None:
        """Proves the right to push by starting an upload: even those who may not push get a token."""
        base, auth = self._sign_in("pull,push")
        url = f"{base}/v2/{self.reference.path}/blobs/uploads/"
        response = self._send("POST", url, auth)
        if response.status_code == 404:
            summary = f"{self._name} has no repository {self.reference.path}"
            raise ServiceError("image-missing", summary, action="CI owner: create the repository.")
        self._check(response, "push")
        upload = urljoin(url, response.headers.get("Location", ""))
        if upload != url and upload.startswith(f"{base}/"):
            with contextlib.suppress(ServiceError):
                self._send("DELETE", upload, auth)

    def _may_push(self) -> bool:
        try:
            self.check_push()
        except ServiceError as error:
            if error.cause != "registry-auth":
                raise
            return False
        return True

    def _sign_in(self, actions: str) -> tuple[str, AuthBase]:
        base, ping = self._ping()
        scheme, _, rest = ping.headers.get("WWW-Authenticate", "").partition(" ")
        if ping.status_code != 401:
            self._check(ping, "pull")
        # Some registries answer anyone's ping, and ask for a password only later.
        credential = self.credentials.current()
        if scheme.lower() != "bearer":
            return base, _basic(credential)
        challenge = {key.lower(): value for key, value in re.findall(r'(\w+)="([^"]*)"', rest)}
        realm = challenge.get("realm", "")
        if not realm.startswith(("https://", "http://") if self._insecure else "https://"):
            raise ServiceError("registry-auth", f"{self._name} names no HTTPS address to sign in at")
        query = {
            "service": challenge.get("service", ""),
            "scope": f"repository:{self.reference.path}:{actions}",
        }
        return base, _Bearer(self._token(realm, query, credential))

    def _ping(self) -> tuple[str, requests.Response]:
        try:
            return f"https://{self._host}", self._send("GET", f"https://{self._host}/v2/", _Bearer())
        except NoRouteError:
            if not self._insecure:
                raise
            ping = self._send("GET", f"http://{self._host}/v2/", _Bearer())
            if ping.status_code == 400:  # it does want TLS
                raise
        return f"http://{self._host}", ping

    def _token(self, realm: str, query: dict[str, str], credential: Credential | None) -> str:
        if credential and credential.is_identity_token:
            grant = {
                "grant_type": "refresh_token",
                "refresh_token": credential.password,
                "client_id": "gpulane",
            }
            response = self._send("POST", realm, _Bearer(), data=query | grant)
        else:
            response = self._send("GET", realm, _basic(credential), params=query)
        if response.status_code in (400, 401, 403):
            raise self._refusal(response, None)
        self._check(response, "pull")
        try:
            answer = response.json()
            token = answer.get("token") or answer["access_token"]
            if re.fullmatch(r"[!-~]+", token):
                return str(token)
        except (ValueError, KeyError, AttributeError, TypeError):
            pass
        raise ServiceError("network", f"the sign-in service of {self._name} answered with no token")

    def _send(self, method: str, url: str, auth: AuthBase, **more: Any) -> requests.Response:
        host = urlsplit(url).netloc
        if is_loopback(host):
            more["proxies"] = {"no_proxy": urlsplit(url).hostname}
        try:
            return requests.request(method, url, auth=auth, timeout=self._timeout, **_tls(host), **more)
        except requests.exceptions.SSLError as error:
            raise NoRouteError(
                "network",
                f"no trusted connection can be made to {host}",
                detail=str(error),
                action=f"Machine owner: put the registry's CA certificate in {_CERTIFICATES / host}/ca.crt.",
                lasting="CERTIFICATE_VERIFY_FAILED" in str(error),
            ) from None
        except OSError as error:
            raise NoRouteError(
                "network", f"the registry {self._name} cannot be reached", detail=str(error)
            ) from None

    def _check(self, response: requests.Response, right: str) -> None:
        status = response.status_code
        if status < 300:
            return
        if status in (401, 403):
            raise self._refusal(response, right)
        wait = parse_retry_after(response.headers.get("Retry-After"))
        if status == 429:
            summary = f"the registry {self._name} limits the rate of requests"
            raise ServiceError("rate-limit", summary, detail=_describe(response), retry_after=wait)
        raise ServiceError(
            "network",
            f"the registry {self._name} answered with HTTP {status}",
            detail=_describe(response),
            retry_after=wait,
            lasting=status < 500 and status != 408,
        )

    def _refusal(self, response: requests.Response, right: str | None) -> ServiceError:
        summary = explain_refusal(self.reference, self.credentials, right)
        return ServiceError("registry-auth", summary, detail=_describe(response))


def explain_refusal(reference: Reference, credentials: Credentials, right: str | None) -> str:
    """Says why a registry refused. `right` is what was denied; None where signing in failed."""
    credential = credentials.current()
    if credential is None:
        return (
            f"{reference.repository} needs a credential, or does not exist; "
            f"there is none: {credentials.describe_missing()}"
        )
    subject = f"the credential for {reference.registry} (from {credential.source})"
    if credential.expires and credential.expires <= time.time():
        return (
            f"{subject} expired at {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(credential.expires))}"
        )
    return (
        f"{subject} was refused the right to {right} {reference.path}" if right else f"{subject} was refused"
    )


def _basic(credential: Credential | None) -> AuthBase:
    if credential is None:
        return _Bearer()
    return HTTPBasicAuth(
        *(text.encode(errors="surrogateescape") for text in (credential.username, credential.password))
    )


def _describe(response: requests.Response) -> str:
    address = urlsplit(response.url)
    body = " ".join(response.text[:500].split())
    status = f"{response.status_code} {response.reason}"
    return f"{response.request.method} {address.netloc}{address.path}: {status} {body}".strip()


def _tls(host: str) -> dict[str, Any]:
    """The certificates that the engine would use for this host."""
    settings: dict[str, Any] = {}
    with contextlib.suppress(OSError):
        for authority in sorted((_CERTIFICATES / host).glob("*.crt"))[:1]:
            settings["verify"] = str(authority)
        for client in sorted((_CERTIFICATES / host).glob("*.cert"))[:1]:
            settings["cert"] = (str(client), str(client.with_suffix(".key")))
    return settings


def is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
