"""Finds a registry's credential: in named variables, from a command, or where Docker keeps it."""

import base64
import json
import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import docker.auth
import docker.errors

from gpulane.model.images import Login
from gpulane.model.references import DOCKER_HUB
from gpulane.util.processes import Completed, run_process
from gpulane.util.retry import ServiceError

_COMMAND_SECONDS = 60
_LATEST_EXPIRY = 1e11  # later than this, the number is not Unix time


@dataclass(frozen=True)
class Credential:
    username: str
    password: str = field(repr=False)
    source: str = field(compare=False)  # for messages

    @property
    def is_identity_token(self) -> bool:
        return self.username == docker.auth.TOKEN_USERNAME

    @property
    def expires(self) -> float | None:
        """The Unix time of expiry, where the password is a JSON Web Token or one of Amazon ECR's."""
        parts = self.password.split(".")
        encoded, key = (parts[1], "exp") if len(parts) == 3 else (self.password, "expiration")
        try:
            expiry = json.loads(base64.urlsafe_b64decode(encoded + "=="))[key]
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
        return float(expiry) if type(expiry) in (int, float) and 0 < expiry < _LATEST_EXPIRY else None

    def for_engine(self) -> dict[str, str]:
        if self.is_identity_token:
            return {"identitytoken": self.password}
        return {"username": self.username, "password": self.password}


class Credentials:
    """One registry's credential, looked up when it is first needed. Raises ServiceError."""

    def __init__(self, registry: str, login: Login | None, root: Path | None) -> None:
        self.registry = registry
        self.login = login
        self._root = root
        self._known = False
        self._current: Credential | None = None

    def current(self) -> Credential | None:
        if not self._known:
            self._current = self._look_up(fresh=False)
            self._known = True
        return self._current

    def for_engine(self) -> dict[str, str]:
        credential = self.current()
        return credential.for_engine() if credential else {}

    @property
    def was_absent(self) -> bool:
        return self._known and self._current is None

    def renew(self) -> bool:
        """Looks the credential up again, and returns whether there is another to try."""
        if not self._known:
            return False
        refused, self._current = self._current, self._look_up(fresh=True)
        return self._current != refused

    def _look_up(self, *, fresh: bool) -> Credential | None:
        login = self.login
        if login is None:
            return _from_docker_config(self.registry)
        username = login.username or _variable(login.username_env)
        password, source = _variable(login.password_env), f"${login.password_env}"
        if username and login.password_command and (fresh or not password):
            password, source = self._ask_command(login.password_command), "password_command"
        if username and password:
            return Credential(username, password, source)
        # Without the variables, as on a laptop or in a fork's pull request, Docker's own may still do.
        return _from_docker_config(self.registry)

    def _ask_command(self, command: str) -> str:
        name = f"the password_command for {self.registry}"
        done = _run(["/bin/sh", "-c", command], b"", name, self._root)
        password = done.text.strip()
        if done.status or not password:
            problem = f"exited with status {done.status}" if done.status else "printed nothing"
            raise ServiceError("registry-auth", f"{name} {problem}", detail=_tail(done.stderr))
        return password

    def describe_missing(self) -> str:
        names = (self.login.username_env, self.login.password_env) if self.login else ()
        unset = [f"${name} is not set" for name in names if name and not _variable(name)]
        return " and ".join(unset) or "Docker has none for it"


@cache
def credentials_for(registry: str, login: Login | None, root: Path | None = None) -> Credentials:
    """The credentials for a registry, shared within the process so that a renewal serves every later step."""
    return Credentials(registry, login, root)


def docker_config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def docker_config_key(registry: str) -> str:
    return docker.auth.INDEX_URL if registry == DOCKER_HUB else registry


def _variable(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


def _from_docker_config(registry: str) -> Credential | None:
    try:
        config = docker.auth.load_config()
    except (docker.errors.DockerException, ValueError, TypeError, AttributeError):
        path = docker_config_folder() / "config.json"
        raise ServiceError("registry-auth", f"{path} is damaged; run `docker login {registry}`") from None
    helper = config.get_credential_store(registry)
    if helper and (credential := _ask_helper(helper, registry)):
        return credential
    entry = docker.auth.AuthConfig({"auths": config.auths}).resolve_authconfig(registry) or {}
    if token := entry.get("IdentityToken"):
        return Credential(docker.auth.TOKEN_USERNAME, token, "Docker's config")
    if entry.get("password"):
        return Credential(entry["username"], entry["password"], "Docker's config")
    return None


def _ask_helper(helper: str, registry: str) -> Credential | None:
    # The docker package would wait for ever on a helper that asks for a passphrase.
    program = f"docker-credential-{helper}"
    done = _run([program, "get"], docker_config_key(registry).encode(), program, None)
    if done.status and b"credentials not found" in done.stdout + done.stderr:
        return None
    if done.status:
        raise ServiceError("registry-auth", f"{program} failed", detail=_tail(done.stdout + done.stderr))
    try:
        answer = json.loads(done.stdout)
        return (
            Credential(str(answer["Username"]), str(answer["Secret"]), program) if answer["Secret"] else None
        )
    except (ValueError, KeyError, TypeError):
        raise ServiceError("registry-auth", f"{program} did not answer with a credential") from None


def _run(argv: list[str], stdin: bytes, name: str, cwd: Path | None) -> Completed:
    try:
        done = run_process(argv, cwd=cwd, stdin=stdin, timeout=_COMMAND_SECONDS, label=name)
    except OSError as error:
        raise ServiceError("registry-auth", f"{name} cannot be run: {error.strerror}") from None
    if done.status is None:
        raise ServiceError("registry-auth", f"{name} gave no answer in {_COMMAND_SECONDS} s")
    return done


def _tail(output: bytes) -> str:
    return output.decode(errors="replace").strip()[-1000:]
