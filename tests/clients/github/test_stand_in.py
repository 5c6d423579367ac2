"""Holds the stand-in, and gpulane's requests to it, against GitHub's own OpenAPI description."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest
import requests

from gpulane.clients.github import artifacts, issues, pulls, rerun_requests, runs
from gpulane.clients.github.builds import fetch_builds
from gpulane.clients.github.client import Client
from gpulane.report.formats.document import render_json
from support import github
from support.github_routes import ROUTES
from support.publishing import HEAD, OLD, finding, network, report
from support.services import CACHE, unavailable


@pytest.fixture(scope="module")
def description():
    path = CACHE / "github-openapi.json"
    if not path.exists():
        unavailable("GitHub's OpenAPI description is missing; run scripts/services.d/github")
    return json.loads(path.read_bytes())


def resolved(description, node):
    while "$ref" in node:
        _, *keys = node["$ref"].split("/")
        node = description
        for key in keys:
            node = node[key]
    return node


def validator(description, *, partial):
    """Knows `nullable`, and refuses undescribed fields. `partial` lets described ones be left out."""
    plain = jsonschema.Draft4Validator.VALIDATORS

    def follow(self, ref, instance, schema):
        yield from self.descend(instance, resolved(description, {"$ref": ref}))

    def unless_null(keyword):
        def check(self, value, instance, schema):
            if not (instance is None and schema.get("nullable")):
                yield from plain[keyword](self, value, instance, schema)

        return check

    def properties(self, known, instance, schema):
        yield from plain["properties"](self, known, instance, schema)
        if isinstance(instance, dict) and not schema.get("additionalProperties"):
            yield from (
                jsonschema.ValidationError(f"{key} is not described") for key in instance - known.keys()
            )

    def all_of(self, parts, instance, schema):
        merged = {
            key: field for part in parts for key, field in resolved(description, part)["properties"].items()
        }
        yield from properties(self, merged, instance, schema)

    keywords = {
        "$ref": follow,
        "properties": properties,
        "type": unless_null("type"),
        "enum": unless_null("enum"),
    }
    if partial:
        keywords |= {"required": lambda *args: (), "oneOf": plain["anyOf"], "allOf": all_of}
    return jsonschema.validators.extend(jsonschema.Draft4Validator, keywords)


def use_every_endpoint(desk, hub):
    api = Client.from_env(hub.env, "acme/ops")
    run = hub.add_run(HEAD)
    for name in ("a-ops", "b-ops", "c-ops"):
        hub.add_job(run, name, "failure", annotations=["Process completed with exit code 1."])
    hub.add_artifact(run, "gpulane-report-1", {"report.json": render_json(report())})
    fetch_builds(f"{hub.web}/pull/7", hub.env)
    fetch_builds(f"{hub.runs[run]['html_url']}/attempts/1", hub.env)
    fetch_builds(hub.jobs[0]["html_url"], hub.env)
    real = finding(tests=("test_a.py::test_x",), jobs=("a-ops",))
    desk.after_run(run, report(real, network("b-ops")), rerun=True)
    hub.add_comment(7, desk.comment, github.BOT)
    hub.finish_run(run, "failure")
    hub.fail("PATCH", "/comments/", 502, applied=True)
    desk.after_run(run, report(network("a-ops", "c-ops")), rerun=True)
    hub.add_commit(OLD)
    desk.by_hand(report(commit=OLD), {"GITHUB_TOKEN": github.USER_TOKEN})
    desk.by_hand(report(), {"GITHUB_TOKEN": github.USER_TOKEN})
    artifacts.read_files(api, next(artifacts.named(api, "gpulane-report-1", run)), limit=10**6)
    next(artifacts.named(api, "gpulane-report-1"))
    hub.queue_job(hub.add_run(HEAD, None), "a-ops", ["gpu"], hours=1)
    (waiting, *_) = runs.unfinished_runs(api)
    runs.attempt_jobs(api, waiting)
    runs.cancel(api, waiting)
    assert not pulls.may_write(api, "stranger")
    rerun_requests.post_request(api, waiting, ["slow"], "Asked")
    runs.rerun_all(api, runs.runs_of_pull(api, pulls.get_pull(api, 7))[-1])
    assert rerun_requests.read_requests(api, HEAD, waiting.id) == {2: ["slow"]}
    issue = issues.create(api, "key", title="Title", body="Body", label="flaky")
    issues.update(api, issues.own(api, "flaky")["key"], "key", title=issue.title, body="Body", state="closed")


def test_every_exchange_is_as_github_describes(desk, hub, description, sleeps):
    use_every_endpoint(desk, hub)
    served = [one for one in hub.exchanges if one.template and one.reply.status < 400]
    assert {(one.verb, one.template) for one in served} == {route[:2] for route in ROUTES}
    for one in served:
        operation = description["paths"][one.template][one.verb.lower()]
        parameters = [resolved(description, parameter) for parameter in operation.get("parameters", ())]
        assert set(one.query) <= {parameter["name"] for parameter in parameters if parameter["in"] == "query"}
        if one.body is not None and "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            validator(description, partial=False)(schema).validate(one.body)
        response = resolved(description, operation["responses"][str(one.reply.status)])
        assert (one.reply.body is not None) == ("content" in response), one.template
        if one.reply.body is not None:
            schema = response["content"]["application/json"]["schema"]
            validator(description, partial=True)(schema).validate(one.reply.body)


@pytest.mark.parametrize("wrong", [{"id": "1"}, {"bodyy": "x"}, {"user": {"login": None}}])
def test_the_description_refuses_a_wrong_reply(description, wrong):
    check = validator(description, partial=True)({"$ref": "#/components/schemas/issue-comment"})
    assert check.is_valid({"id": 1, "user": None})
    assert not check.is_valid(wrong)


def test_the_stand_in_enforces_githubs_limits(hub):
    def post(path, body=None):
        headers = {"Authorization": f"token {github.APP_TOKEN}"}
        return requests.post(f"{hub.url}/repos/acme/ops/{path}", json=body or {}, headers=headers).status_code

    def check(**output):
        return post("check-runs", {"name": "x", "head_sha": HEAD, "output": output})

    note = {"path": "a", "message": "b"}
    assert [post("issues/7/comments", {"body": "é" * size}) for size in (65_536, 65_537)] == [201, 422]
    assert [check(summary="é" * size) for size in (32_767, 32_768)] == [201, 422]
    assert [check(annotations=[note] * count) for count in (50, 51)] == [201, 422]
    run = hub.add_run(HEAD)
    assert [post(f"actions/runs/{run}/rerun-failed-jobs") for _ in range(2)] == [201, 403]


def test_the_stand_in_runs_as_a_process():
    command = [sys.executable, github.__file__, "--pull", f"3:{HEAD}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["GITHUB_API_URL"]
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
            requests.post(f"{url}/_call/add_comment", json={"number": 3, "body": "Hello"})
            assert requests.get(f"{url}/_state").json()["comments"][0]["body"] == "Hello"
        finally:
            process.terminate()
