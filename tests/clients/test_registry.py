"""Credentials, the registry's adapter and retries, against a real registry."""

import base64
import json
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.clients.registry.client import Registry
from gpulane.clients.registry.credentials import Credential, Credentials
from gpulane.model.images import Login
from gpulane.model.references import parse_reference
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError, parse_retry_after, retrying

FROM_VARIABLE = Login(username="ci", password_env="REGISTRY_PASSWORD")


def client(registry, login=FROM_VARIABLE):
    return Registry(parse_reference(registry.repository()), Credentials(registry.host, login, None))


def refusal(action):
    with pytest.raises(ServiceError) as raised:
        action()
    return raised.value


@pytest.fixture
def docker_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda config: (tmp_path / "config.json").write_text(json.dumps(config))


def test_a_token_without_the_right_to_push(registry, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password(actions=["pull"]) + "\r\n")
    assert client(registry).digest("absent") is None
    error = refusal(client(registry).check_push)
    assert error.cause == "registry-auth"
    assert "right to push" in error.summary


def test_an_expired_token_says_when_and_where_from(registry, monkeypatch):
    password = registry.password(seconds=-60)
    monkeypatch.setenv("REGISTRY_PASSWORD", password)
    error = refusal(client(registry).digest)
    assert error.cause == "registry-auth"
    assert "(from $REGISTRY_PASSWORD) expired at 20" in error.summary
    assert password not in error.summary + error.detail


def test_an_unset_variable_is_named(registry):
    assert "$REGISTRY_PASSWORD is not set" in refusal(client(registry).digest).summary


@pytest.mark.parametrize("kind", ["auths", "identitytoken", "credHelpers", "credsStore"])
def test_dockers_own_credentials(registry, docker_config, tmp_path, kind):
    password = registry.password()
    helper = tmp_path / "docker-credential-test"
    helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': 'ci', 'Secret': password})}'\n")
    helper.chmod(0o755)
    stale = {registry.host: {"auth": base64.b64encode(b"ci:stale").decode()}}
    configs = {
        "auths": {"auths": {registry.host: {"auth": base64.b64encode(f"ci:{password}".encode()).decode()}}},
        "identitytoken": {"auths": {registry.host: {"identitytoken": password}}},
        "credHelpers": {"auths": stale, "credHelpers": {registry.host: "test"}},
        "credsStore": {"auths": stale, "credsStore": "test"},
    }
    docker_config(configs[kind])
    asked = client(registry, login=None)
    asked.check_push()
    assert asked.credentials.current().password == password


def test_a_missing_helper_is_named(registry, docker_config):
    docker_config({"credsStore": "absent"})
    assert "docker-credential-absent cannot be run" in refusal(client(registry, login=None).digest).summary


@pytest.mark.parametrize("seconds", [3600, -60], ids=["good", "also-expired"])
def test_a_refused_credential_is_renewed_once(registry, monkeypatch, tmp_path, seconds):
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password(seconds=-60))
    command = f"echo ran >> {tmp_path}/runs; echo {registry.password(seconds)}"
    asked = client(registry, Login(username="ci", password_env="REGISTRY_PASSWORD", password_command=command))
    if seconds > 0:
        retrying(asked.check_push, renew=asked.credentials.renew)
    else:
        error = refusal(lambda: retrying(asked.check_push, renew=asked.credentials.renew))
        assert "(from password_command) expired" in error.summary
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_retry_after_is_obeyed_unless_it_is_too_long(registry, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password())
    waits = []
    asked = client(registry)
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append(seconds))
    registry.issuer.refusals += [(429, {"Retry-After": 40}), (503, {})]
    assert retrying(asked.digest) is None
    assert waits[0] == 40
    assert 2 <= waits[1] <= 2.5
    registry.issuer.refusals += [(429, {"Retry-After": 21600})]
    assert refusal(lambda: retrying(asked.digest)).cause == "rate-limit"
    assert len(waits) == 2


def test_retries_end_when_patience_does(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(waits))

    def fail():
        raise ServiceError("network", "down")

    assert refusal(lambda: retrying(fail, patience=100)).cause == "network"
    assert 70 <= sum(waits) < 100


@pytest.mark.parametrize("cause", ["image-missing", "disk-full", "container-runtime", "registry-auth", None])
def test_what_waiting_cannot_mend_is_tried_once(cause):
    tries = []

    def fail():
        tries.append(cause)
        raise ServiceError(cause, "no")

    refusal(lambda: retrying(fail))
    assert tries == [cause]


@pytest.mark.parametrize("value", ["soon", "-1", "nan", "inf"])
def test_a_bad_patience_is_refused(monkeypatch, value):
    monkeypatch.setenv("GPULANE_RETRY_SECONDS", value)
    with pytest.raises(InputError, match="GPULANE_RETRY_SECONDS"):
        retrying(lambda: None)


def test_retry_after_as_a_date():
    header = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 500))
    assert parse_retry_after(header) == pytest.approx(500, abs=30)


def test_the_expiry_of_an_ecr_password():
    password = base64.b64encode(json.dumps({"payload": "??>>", "expiration": 1900000000}).encode()).decode()
    assert Credential("AWS", password, "").expires == 1900000000


@given(st.text())
def test_any_text_is_a_password_and_a_header(text):
    assert Credential("ci", text, "").expires is None
    assert (parse_retry_after(text) or 0) >= 0
