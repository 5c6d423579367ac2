"""The endpoints of the GitHub stand-in, with the limits that GitHub enforces.

A handler gets the stand-in, the request and the path's parameters. Paths are spelt as in GitHub's OpenAPI
description, against which the tests check every exchange.
"""

from dataclasses import dataclass, field
from urllib.parse import urlencode

ROUTES = []
DENIED = "Resource not accessible by integration"


@dataclass
class Reply:
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status, message, headers=None):
        self.reply = Reply(status, {"message": message}, headers or {})


def route(verb, path, needs=None):
    def register(handler):
        ROUTES.append((verb, path if path == "/user" else "/repos/{owner}/{repo}" + path, needs, handler))
        return handler

    return register


def _found(item):
    if item is None:
        raise Refusal(404, "Not Found")
    return item


def _by(items, value, key="id"):
    return _found(next((item for item in items if item[key] == value), None))


def _require(condition, message):
    if not condition:
        raise Refusal(422, f"Validation Failed: {message}")


def _page(hub, request, items, key=None):
    size = min(int(request.query.get("per_page", 30)), hub.page_limit)
    number = int(request.query.get("page", 1))
    part, headers = items[(number - 1) * size : number * size], {}
    if number * size < len(items):
        query = urlencode({**request.query, "page": number + 1})
        headers["Link"] = f'<{hub.url}{request.path}?{query}>; rel="next"'
    return Reply(200, {"total_count": len(items), key: part} if key else part, headers)


def _text(request):
    body = request.body.get("body")
    _require(body, "Body cannot be blank")
    _require(len(body) <= 65_536, "Body is too long (maximum is 65536 characters)")
    return body


def _download(hub, id):
    _found(hub.blobs.get(id))
    return Reply(302, None, {"Location": f"{hub.storage}/{id}?sig=short-lived"})


@route("GET", "/user")
def user(hub, request):
    if request.user["type"] == "Bot":
        raise Refusal(403, DENIED)
    return Reply(200, request.user)


@route("GET", "/collaborators/{username}/permission")
def permission(hub, request, login):
    return Reply(200, {"permission": hub.roles.get(login, "read")})


@route("GET", "/pulls")
def pulls(hub, request):
    def head(pull):
        return f"{pull['head']['repo']['owner']['login']}:{pull['head']['ref']}"

    state, wanted = request.query.get("state", "open"), request.query.get("head")
    found = [p for p in hub.pulls.values() if state in ("all", p["state"]) and wanted in (None, head(p))]
    return _page(hub, request, found[::-1])


@route("GET", "/pulls/{pull_number}")
def pull(hub, request, number):
    return Reply(200, _found(hub.pulls.get(number)))


@route("GET", "/pulls/{pull_number}/files")
def files(hub, request, number):
    return _page(hub, request, _found(hub.files.get(number))[:3000])


@route("GET", "/git/commits/{commit_sha}")
def commit(hub, request, sha):
    return Reply(200, _found(hub.commits.get(sha)))


@route("GET", "/issues/{issue_number}/comments")
def comments(hub, request, number):
    _found(hub.pulls.get(number))
    return _page(hub, request, [c for c in hub.comments if c["issue_url"].endswith(f"/{number}")])


@route("POST", "/issues/{issue_number}/comments", "pull-requests")
def create_comment(hub, request, number):
    _found(hub.pulls.get(number))
    return Reply(201, hub.add_comment(number, _text(request), request.user))


@route("GET", "/issues/comments/{comment_id}")
def comment(hub, request, id):
    return Reply(200, _by(hub.comments, id))


@route("PATCH", "/issues/comments/{comment_id}", "pull-requests")
def edit_comment(hub, request, id):
    # Whoever may write to a repository may edit anyone's comment.
    comment = _by(hub.comments, id)
    comment["body"] = _text(request)
    return Reply(200, comment)


@route("DELETE", "/issues/comments/{comment_id}", "pull-requests")
def delete_comment(hub, request, id):
    hub.comments.remove(_by(hub.comments, id))
    return Reply(204)


@route("GET", "/issues")
def issues(hub, request):
    state, label = request.query.get("state", "open"), request.query.get("labels")
    found = [i for i in hub.issues if state in ("all", i["state"])]
    return _page(hub, request, [i for i in found[::-1] if not label or {"name": label} in i["labels"]])


@route("POST", "/issues", "issues")
def create_issue(hub, request):
    _require(0 < len(request.body.get("title", "")) <= 256, "title is blank or too long")
    number = hub.new_id()
    hub.issues.append(
        {
            "number": number,
            "state": "open",
            "title": request.body["title"],
            "body": _text(request),
            "user": request.user,
            "labels": [{"name": name} for name in request.body.get("labels", ())],
            "html_url": f"{hub.web}/issues/{number}",
        }
    )
    return Reply(201, hub.issues[-1])


@route("PATCH", "/issues/{issue_number}", "issues")
def edit_issue(hub, request, number):
    issue = _by(hub.issues, number, "number")
    if "body" in request.body:
        _text(request)
    issue.update({key: request.body[key] for key in ("title", "body", "state") if key in request.body})
    return Reply(200, issue)


def _checked_output(request):
    if request.user["type"] != "Bot":
        raise Refusal(403, "You must authenticate via a GitHub App.")
    output = dict(request.body.get("output", {}))
    annotations = output.pop("annotations", [])
    _require(len(output.get("summary", "").encode()) <= 65_535, "summary exceeds a maximum bytesize of 65535")
    _require(len(output.get("text", "")) <= 65_535, "text is too long")
    _require(len(annotations) <= 50, "No more than 50 items are allowed")
    for annotation in annotations:
        _require(annotation["path"] and annotation["message"], "an annotation is blank")
        _require(len(annotation.get("title", "")) <= 255, "title is too long")
        _require(len(annotation["message"].encode()) <= 65_536, "message is too long")
    return output, annotations


@route("POST", "/check-runs", "checks")
def create_check(hub, request):
    output, annotations = _checked_output(request)
    _require(request.body["head_sha"] in hub.commits, "No commit found for SHA")
    id = hub.new_id()
    hub.annotations[id] = annotations
    output["annotations_count"] = len(annotations)
    hub.checks.append({**request.body, "id": id, "html_url": f"{hub.web}/runs/{id}", "output": output})
    return Reply(201, hub.checks[-1])


@route("GET", "/commits/{ref}/check-runs")
def checks(hub, request, sha):
    name = request.query.get("check_name")
    found = [c for c in hub.checks[::-1] if c["head_sha"] == sha and name in (None, c["name"])]
    if request.query.get("filter", "latest") == "latest":
        found = list({check["name"]: check for check in found[::-1]}.values())
    return _page(hub, request, found, "check_runs")


@route("GET", "/check-runs/{check_run_id}/annotations")
def annotations(hub, request, id):
    return _page(hub, request, _found(hub.annotations.get(id)))


@route("POST", "/statuses/{sha}", "statuses")
def create_status(hub, request, sha):
    description = request.body.get("description", "")
    _require(sha in hub.commits, "No commit found for SHA")
    _require(len(description) <= 140, "description is too long (maximum is 140 characters)")
    _require(all(ord(c) <= 0xFFFF for c in description), "description doesn't accept 4-byte Unicode")
    hub.statuses.append({**request.body, "sha": sha})
    return Reply(201, {"id": hub.new_id(), **request.body})


@route("GET", "/actions/runs")
def runs(hub, request):
    keys = request.query.keys() & {"head_sha", "status", "event"}
    found = [run for run in hub.runs.values() if all(run[key] == request.query[key] for key in keys)]
    return _page(hub, request, found[::-1][:1000], "workflow_runs")


@route("GET", "/actions/workflows/{workflow_id}/runs")
def workflow_runs(hub, request, workflow):
    fields = {"branch": "head_branch", "event": "event", "status": "conclusion"}
    wanted = {field: request.query[name] for name, field in fields.items() if name in request.query}
    found = [
        run for run in hub.runs.values() if run["workflow_id"] == workflow and wanted.items() <= run.items()
    ]
    return _page(hub, request, found[::-1][:1000], "workflow_runs")


@route("GET", "/actions/runs/{run_id}/artifacts")
def run_artifacts(hub, request, id):
    found = [a for a in hub.artifacts if a["workflow_run"]["id"] == id]
    return _page(
        hub, request, [a for a in found if request.query.get("name") in (None, a["name"])], "artifacts"
    )


@route("GET", "/actions/runs/{run_id}")
def run(hub, request, id):
    return Reply(200, _found(hub.runs.get(id)))


@route("GET", "/actions/runs/{run_id}/attempts/{attempt_number}")
def attempt(hub, request, id, number):
    latest = _found(hub.runs.get(id))
    _found(number if 1 <= number <= latest["run_attempt"] else None)
    earlier = {"run_attempt": number, "status": "completed", "conclusion": "failure"}
    return Reply(200, latest if number == latest["run_attempt"] else {**latest, **earlier})


@route("GET", "/actions/runs/{run_id}/jobs")
def jobs(hub, request, id):
    latest = _found(hub.runs.get(id))["run_attempt"]
    return _page(
        hub, request, hub.jobs_of(id, None if request.query.get("filter") == "all" else latest), "jobs"
    )


@route("GET", "/actions/runs/{run_id}/attempts/{attempt_number}/jobs")
def attempt_jobs(hub, request, id, number):
    _found(hub.runs.get(id))
    return _page(hub, request, hub.jobs_of(id, number), "jobs")


@route("GET", "/actions/jobs/{job_id}")
def job(hub, request, id):
    return Reply(200, _by(hub.jobs, id))


@route("GET", "/actions/jobs/{job_id}/logs")
def log(hub, request, id):
    return _download(hub, id)


def _rerun(hub, id, names):
    if hub.runs[id]["status"] != "completed":
        raise Refusal(403, "This workflow is already running")
    if hub.runs[id]["run_attempt"] > 50:
        raise Refusal(403, "This workflow run cannot be retried")
    dependent = {job["name"] for job in hub.jobs_of(id) if job["name"] == "report"}
    hub.start_attempt(id, {*names, *dependent})
    return Reply(201, {})


@route("POST", "/actions/runs/{run_id}/rerun-failed-jobs", "actions")
def rerun_failed(hub, request, id):
    latest = hub.jobs_of(id, _found(hub.runs.get(id))["run_attempt"])
    return _rerun(hub, id, [job["name"] for job in latest if job["conclusion"] != "success"])


@route("POST", "/actions/runs/{run_id}/rerun", "actions")
def rerun_all(hub, request, id):
    _found(hub.runs.get(id))
    return _rerun(hub, id, [job["name"] for job in hub.jobs_of(id)])


@route("POST", "/actions/jobs/{job_id}/rerun", "actions")
def rerun_job(hub, request, id):
    found = _by(hub.jobs, id)
    if found["run_attempt"] != hub.runs[found["run_id"]]["run_attempt"]:
        raise Refusal(403, "Only jobs from the current attempt can be re-run")
    if " / " in found["name"] and not hub.reruns_called_jobs:
        raise Refusal(403, "This job cannot be re-run")
    return _rerun(hub, found["run_id"], [found["name"]])


@route("POST", "/actions/runs/{run_id}/cancel", "actions")
def cancel(hub, request, id):
    if _found(hub.runs.get(id))["status"] == "completed":
        raise Refusal(409, "Cannot cancel a workflow run that is completed.")
    hub.cancel_run(id)
    return Reply(202, {})


@route("GET", "/actions/artifacts")
def artifacts(hub, request):
    name = request.query.get("name")
    return _page(hub, request, [a for a in hub.artifacts[::-1] if name in (None, a["name"])], "artifacts")


@route("GET", "/actions/artifacts/{artifact_id}/{archive_format}")
def archive(hub, request, id, archive_format):
    if _by(hub.artifacts, id)["expired"]:
        raise Refusal(410, "Artifact has expired")
    return _download(hub, id)
