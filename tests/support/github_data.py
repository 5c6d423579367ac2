"""What the GitHub stand-in holds: one repository, in the shapes that the REST API gives."""

import io
import itertools
import time
import zipfile

REPO = "acme/ops"
BASE_SHA = "0b" * 20
BOT = {"login": "github-actions[bot]", "id": 41898282, "type": "Bot"}
PERSON = {"login": "ci-account", "id": 1001, "type": "User"}


def repository(full_name):
    owner, name = full_name.split("/")
    number = 1 if full_name == REPO else 2 + sum(full_name.encode())
    return {"id": number, "name": name, "full_name": full_name, "owner": {"login": owner}}


def _timestamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class Repository:
    def __init__(self, site):
        self.web = f"{site}/{REPO}"
        self.pulls, self.commits, self.runs, self.files = {}, {}, {}, {}
        self.comments, self.checks, self.statuses, self.issues = [], [], [], []
        self.jobs, self.artifacts, self.reruns = [], [], []
        self.annotations = {}  # by the id of a check run or job
        self.blobs = {}  # logs and archives, by the id of their job or artifact
        self.reruns_called_jobs = True  # users report that GitHub refuses one job of a called workflow
        self.roles = {PERSON["login"]: "write"}
        self._ids = itertools.count(1000)

    def new_id(self):
        return next(self._ids)

    def now(self):
        """Later at each call."""
        return _timestamp(1_800_000_000 + self.new_id())

    def add_commit(self, sha, parents=(BASE_SHA,)):
        self.commits.setdefault(sha, {"sha": sha, "parents": [{"sha": parent} for parent in parents]})

    def add_pull(
        self, number, sha, fork=None, branch="feature", files=(), state="open", title="A change", draft=False
    ):
        """Again with another `sha`, it is a push. `fork` is OWNER/NAME."""
        self.add_commit(sha)
        self.files[number] = [{"filename": name, "status": "modified"} for name in files]
        self.pulls[number] = {
            "number": number,
            "state": state,
            "title": title,
            "draft": draft,
            "html_url": f"{self.web}/pull/{number}",
            "head": {"sha": sha, "ref": branch, "repo": repository(fork or REPO)},
            "base": {"sha": BASE_SHA, "ref": "main", "repo": repository(REPO)},
        }
        return number

    def add_comment(self, number, body, user=PERSON):
        id = self.new_id()
        comment = {
            "id": id,
            "body": body,
            "user": user,
            "created_at": self.now(),
            "html_url": f"{self.web}/pull/{number}#issuecomment-{id}",
            "issue_url": f"{self.web}/issues/{number}",
        }
        self.comments.append(comment)
        return comment

    def add_run(
        self, sha, conclusion="failure", event="pull_request", branch="feature", fork=None, name="CI"
    ):
        """Returns its id. With no conclusion it is in progress."""
        self.add_commit(sha)
        id = self.new_id()
        listed = [] if fork else [n for n, pull in self.pulls.items() if pull["head"]["sha"] == sha]
        self.runs[id] = {
            "id": id,
            "name": name,
            "path": f".github/workflows/{name.replace(' ', '-')}.yml",
            "created_at": self.now(),
            "display_title": "A change",
            "workflow_id": sum(name.encode()),
            "run_number": len(self.runs) + 1,
            "run_attempt": 1,
            "event": event,
            "head_sha": sha,
            "head_branch": branch,
            "html_url": f"{self.web}/actions/runs/{id}",
            "repository": repository(REPO),
            "head_repository": repository(fork or REPO),
            "pull_requests": [{"number": number} for number in listed],
        }
        self.finish_run(id, conclusion)
        return id

    def finish_run(self, run, conclusion):
        self.runs[run].update(status="completed" if conclusion else "in_progress", conclusion=conclusion)

    def add_job(self, run, name, conclusion="success", log="", annotations=()):
        """Returns its id. With `log=None` it has none, like a job whose runner was lost."""
        id = self.new_id()
        self.jobs.append(
            {
                "id": id,
                "run_id": run,
                "run_attempt": self.runs[run]["run_attempt"],
                "name": name,
                "status": "completed" if conclusion else "in_progress",
                "conclusion": conclusion,
                "runner_name": "a runner",
                "labels": ["ubuntu-latest"],
                "created_at": self.now(),
                "started_at": self.now(),
                "completed_at": self.now() if conclusion else None,
                "html_url": f"{self.web}/actions/runs/{run}/job/{id}",
                "check_run_url": f"{self.web}/check-runs/{id}",
            }
        )
        self.annotations[id] = [{"annotation_level": "failure", "message": text} for text in annotations]
        if log is not None and conclusion:
            lines = (f"2027-01-15T08:00:00.1234567Z {line}\n" for line in log.splitlines())
            self.blobs[id] = ("\ufeff" + "".join(lines)).encode()
        return id

    def queue_job(self, run, name, labels, hours):
        """Adds a job that has waited this long for a runner."""
        self.add_job(run, name, None)
        since = _timestamp(time.time() - hours * 3600)
        self.jobs[-1].update(status="queued", runner_name=None, labels=labels, created_at=since)

    def cancel_run(self, run):
        for job in self.jobs_of(run):
            if job["status"] != "completed":
                job.update(status="completed", conclusion="cancelled", completed_at=_timestamp(time.time()))
        self.finish_run(run, "cancelled")

    def start_attempt(self, run, names):
        """Jobs that are not run again are copied into the new attempt, with new ids and their old times."""
        record = self.runs[run]
        kept = [job for job in self.jobs_of(run, record["run_attempt"]) if job["name"] not in names]
        record["run_attempt"] += 1
        for job in kept:
            id = self.new_id()
            self.jobs.append({**job, "id": id, "run_attempt": record["run_attempt"]})
            self.annotations[id] = self.annotations[job["id"]]
            if job["id"] in self.blobs:
                self.blobs[id] = self.blobs[job["id"]]
        self.finish_run(run, None)
        self.reruns.append({"run": run, "jobs": sorted(names)})

    def jobs_of(self, run, attempt=None):
        return [job for job in self.jobs if job["run_id"] == run and attempt in (None, job["run_attempt"])]

    def add_artifact(self, run, name, files, expired=False):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
            for path, content in files.items():
                zipped.writestr(path, content)
        id, record = self.new_id(), self.runs[run]
        self.blobs[id] = archive.getvalue()
        self.artifacts.append(
            {
                "id": id,
                "name": name,
                "size_in_bytes": len(self.blobs[id]),
                "expired": expired,
                "created_at": self.now(),
                "workflow_run": {
                    **{key: record[key] for key in ("id", "head_branch", "head_sha")},
                    "repository_id": record["repository"]["id"],
                    "head_repository_id": record["head_repository"]["id"],
                },
            }
        )
        return id

    def event(self, run):
        """The payload of `workflow_run`."""
        return {"action": "completed", "workflow_run": dict(self.runs[run]), "repository": repository(REPO)}

    def state(self):
        return {name: getattr(self, name) for name in ("comments", "checks", "statuses", "issues", "reruns")}
