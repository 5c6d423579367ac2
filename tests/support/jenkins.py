"""A Jenkins controller on loopback: core's API, and those of Graph View, Blue Ocean and Stage View.

It keeps the limits that clients get wrong: crumbs tied to a session, branch names encoded twice, a log
cut to its tail in wfapi, pages in Blue Ocean, offsets that are not body lengths, and a forgetful queue.
"""

import base64
import html
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

USER, TOKEN, PASSWORD = "robot", "11aa22bb33cc44dd55ee", "correct-horse"
PLUGINS = ("graph-view", "blue-ocean", "stage-view")
NOTE = "\x1b[8mha:////4NoteToTheBrowser==\x1b[0m"
WFAPI_LOG_BYTES = 10_240
PAGE = 100

_WORST_FIRST = ("RUNNING", "FAILURE", "ABORTED", "UNSTABLE", "SUCCESS", "NOT_BUILT")
_WFAPI_WORDS = {"FAILURE": "FAILED", "RUNNING": "IN_PROGRESS", "NOT_BUILT": "NOT_EXECUTED"}


@dataclass
class Step:
    log: str = ""
    result: str = "SUCCESS"
    error: str = ""
    name: str = "Shell Script"
    id: str = ""


def failing(log, error="script returned exit code 1", **fields):
    return Step(log, "FAILURE", error, **fields)


class Stage:
    """Holds steps and stages. With `branch`, it is a branch of `parallel`."""

    def __init__(self, name, *content, branch=False, result=None, error=""):
        self.name, self.branch, self.id = name, branch, ""
        self.steps = [item for item in content if isinstance(item, Step)]
        self.children = [item for item in content if isinstance(item, Stage)]
        self.result = result or min((i.result for i in content), key=_WORST_FIRST.index, default="SUCCESS")
        self.error = error or next((item.error for item in content if item.error), "")

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def steps_within(self):
        """With those of its branches, but not those of the stages inside it."""
        inner = [step for child in self.children if child.branch for step in child.steps_within()]
        return [*self.steps, *inner]


def branch(name, *content, **fields):
    return Stage(name, *content, branch=True, **fields)


@dataclass
class Build:
    job_url: str
    number: int
    result: str | None = "FAILURE"
    building: bool = False
    stages: list = field(default_factory=list)
    console: str | None = None  # by default, the steps' logs one after another
    suites: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    artifacts: dict = field(default_factory=dict)
    growth: list = field(default_factory=list)  # while building, each request for the log brings one more
    queue_id: int = 0
    parameters: dict = field(default_factory=dict)

    def __post_init__(self):
        ids = map(str, itertools.count(3))
        for stage in self.all_stages():
            for node in (stage, *stage.steps):
                node.id = next(ids)
        if self.console is None:
            logs = [step.log for stage in self.all_stages() for step in stage.steps]
            ending = "" if self.building else f"Finished: {self.result}\n"
            self.console = "".join([f"{NOTE}[Pipeline] Start of Pipeline\n", *logs, ending])

    @property
    def url(self):
        return f"{self.job_url}{self.number}/"

    def all_stages(self):
        return [stage for top in self.stages for stage in top.walk()]

    def node(self, id):
        return {node.id: node for stage in self.all_stages() for node in (stage, *stage.steps)}[id]


@dataclass
class Job:
    builds: list = field(default_factory=list)
    parameters: dict = field(default_factory=dict)  # with their defaults
    buildable: bool = True
    next_build: dict = field(default_factory=dict)  # the fields of the build that a request starts


@dataclass
class Request:
    method: str
    path: str
    query: dict
    form: dict
    headers: dict


@dataclass
class Answer:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


def suite(*cases, stage=None):
    blocks = {"enclosingBlocks": [stage.id], "enclosingBlockNames": [stage.name]} if stage else {}
    return {"cases": list(cases), **blocks}


def case(name, status="PASSED", message=None, trace=None, classname="tests.test_ops"):
    details = {"errorDetails": message, "errorStackTrace": trace}
    return {"className": classname, "name": name, "status": status, "duration": 0.5, **details}


class Jenkins:
    """Use it in a `with`. Unless `public`, it refuses anyone who has not logged in."""

    def __init__(self, plugins=PLUGINS, *, public=False, prefix="/ci"):
        self.plugins, self.public, self.prefix = plugins, public, prefix
        self.jobs, self.nodes, self.queue, self.requests = {}, {}, {}, []
        self.queue_fate = "start"  # or "at-once", "cancel", "wait", "forget"
        self.merges_duplicates = False
        self.cloud_labels = []  # those with which a cloud can start an agent
        self.graph_view_path = "stages"
        self._faults, self._crumbs = [], {}
        self._sessions = itertools.count(1)
        self._closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.jenkins = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{prefix}/"
        self.env = {"JENKINS_URL": self.url, "JENKINS_USER": USER, "JENKINS_API_TOKEN": TOKEN}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def job_url(self, name):
        return self.url + "".join(f"job/{quote(part, safe='')}/" for part in name.split("/"))

    def add_job(self, name, **fields):
        """`name` is the full name, in which branch "a/b" is "a%2Fb"."""
        return self.jobs.setdefault(name, Job(**fields))

    def add_build(self, job="lab/ops/main", *stages, **fields):
        builds = self.add_job(job).builds
        builds.append(Build(self.job_url(job), len(builds) + 1, **{"stages": list(stages), **fields}))
        return builds[-1]

    def add_node(self, name, *labels, connected=True, reason=None):
        self.nodes[name] = {"labels": labels, "connected": connected, "reason": reason}

    def fail(self, pattern, *faults, method="GET"):
        """Each fault spoils one request whose path matches.

        A status or an Answer takes the request's place. "stall", "drop" and "cut" let it take effect, and
        then send nothing, hang up, or hang up halfway through the body.
        """
        self._faults.append((re.compile(pattern), method, list(faults)))

    def asked(self, pattern, method="GET"):
        return [r for r in self.requests if r.method == method and re.search(pattern, r.path)]

    def end_sessions(self):
        self._crumbs.clear()

    def fault_for(self, request):
        for pattern, method, faults in self._faults:
            if faults and method == request.method and pattern.search(request.path):
                return faults.pop(0)
        return None

    def stall(self):
        self._closed.wait(60)

    def answer(self, request):
        if refusal := self._refusal(request):
            return refusal
        if not request.path.startswith(f"{self.prefix}/"):
            return Answer(404)
        parts = [unquote(part) for part in request.path.removeprefix(self.prefix).split("/") if part]
        try:
            answer = self._route(parts, request)
        except (LookupError, StopIteration):
            return Answer(404, "<html>Not Found</html>")
        return answer if isinstance(answer, Answer) else Answer(body=answer)

    def _refusal(self, request):
        login = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
        if login and login not in (f"{USER}:{TOKEN}", f"{USER}:{PASSWORD}"):
            return Answer(401, "Invalid password/token")
        if not login and (request.method == "POST" or not self.public):
            return Answer(403, "Authentication required")
        if request.method == "POST" and not login.endswith(TOKEN):
            crumb = self._crumbs.get(request.headers.get("cookie"))
            if crumb is None or crumb != request.headers.get("jenkins-crumb"):
                return Answer(403, "No valid crumb was included in the request")
        return None

    def _route(self, parts, request):
        match parts:
            case ["crumbIssuer", "api", "json"]:
                session = next(self._sessions)
                crumb = self._crumbs[f"JSESSIONID={session}"] = f"crumb-{session}"
                body = {"crumb": crumb, "crumbRequestField": "Jenkins-Crumb"}
                return Answer(body=body, headers={"Set-Cookie": f"JSESSIONID={session}; Path=/"})
            case ["queue", "item", number, "api", "json"]:
                return self._queue_item(int(number))
            case ["computer", "api", "json"]:
                return self._computers()
            case ["computer", name, "changeOfflineCause"] if request.method == "POST":
                self.nodes[name]["reason"] = request.form["offlineMessage"]
                return Answer(302, headers={"Location": "."})
            case ["blue", "rest", "organizations", "jenkins", *rest] if "blue-ocean" in self.plugins:
                name, (_, number, _, *rest) = _take_name(rest, "pipelines")
                return _blue_ocean(self._build(name, number), rest, request.query)
            case ["label", expression, "api", "json"]:
                return self._label(set(re.findall(r'"([^"]*)"', expression)))
        name, rest = _take_name(parts, "job")
        if rest == ["api", "json"]:
            return self._job(name, request.query)
        if rest in (["build"], ["buildWithParameters"]):
            return self._trigger(name, rest[0], request)
        return self._in_build(self._build(name, rest[0]), rest[1:], request.query)

    def _build(self, name, which):
        wanted = {
            "lastBuild": lambda build: True,
            "lastCompletedBuild": lambda build: not build.building,
            "lastStableBuild": lambda build: build.result == "SUCCESS" and not build.building,
            "lastFailedBuild": lambda build: build.result == "FAILURE",
        }.get(which, lambda build: str(build.number) == which)
        return next(filter(wanted, reversed(self.jobs[name].builds)))

    def _job(self, name, query):
        inside = [
            other.split("/")[name.count("/") + 1] for other in self.jobs if other.startswith(f"{name}/")
        ]
        if inside:
            return {"jobs": [{"name": inner} for inner in inside]}
        job = self.jobs[name]
        limit = re.search(r"uilds\[.*\]\{0,(\d+)\}", query.get("tree", ""))
        builds = [_summary(build) for build in reversed(job.builds)][: int(limit[1]) if limit else None]
        listing = {"builds": builds[:PAGE]}
        definitions = [{"parameterDefinitions": [{"name": name} for name in job.parameters]}]
        return {"buildable": job.buildable, "property": definitions if job.parameters else [{}], **listing}

    def _trigger(self, name, how, request):
        job = self.jobs[name]
        if request.method != "POST":
            return Answer(405)
        if not job.buildable:
            return Answer(409)
        if (how == "buildWithParameters") != bool(job.parameters):
            return Answer(400)
        number = len(self.queue) + 40
        values = {key: request.form.get(key, default) for key, default in job.parameters.items()}
        self.queue[number] = {"job": name, "parameters": values, "polls": 0}
        status = 303 if self.merges_duplicates else 201
        # A controller behind a proxy names itself by its own idea of its address.
        return Answer(status, headers={"Location": f"http://127.0.0.1:1/queue/item/{number}/"})

    def _queue_item(self, number):
        item = self.queue[number]
        item["polls"] += 1
        if self.queue_fate == "wait" or (item["polls"] < 3 and self.queue_fate != "at-once"):
            return {"why": "Waiting for next available executor"}
        if self.queue_fate == "cancel":
            return {"why": None, "cancelled": True, "executable": None}
        if "build" not in item:
            fields = self.jobs[item["job"]].next_build
            item["build"] = self.add_build(
                item["job"], queue_id=number, parameters=item["parameters"], **fields
            )
        if self.queue_fate == "forget":
            return Answer(404)
        return {"why": None, "cancelled": False, "executable": {"number": item["build"].number}}

    def _label(self, wanted):
        nodes = [{"nodeName": name} for name, node in self.nodes.items() if wanted <= {name, *node["labels"]}]
        return {"nodes": nodes, "clouds": [{}] if wanted <= set(self.cloud_labels) else []}

    def _computers(self):
        built_in = {"labels": ("built-in",), "connected": True, "reason": None}
        computers = [
            {
                "_class": "hudson.model.Hudson$MasterComputer"
                if node is built_in
                else "hudson.slaves.SlaveComputer",
                "displayName": name,
                "offline": not node["connected"] or node["reason"] is not None,
                "temporarilyOffline": node["reason"] is not None,
                "numExecutors": 1,
                "assignedLabels": [{"name": label} for label in (*node["labels"], name)],
            }
            for name, node in {"Built-In Node": built_in, **self.nodes}.items()
        ]
        return {"computer": computers}

    def _in_build(self, build, parts, query):
        match parts:
            case ["api", "json"]:
                return {**_summary(build), "actions": [{}, None, *build.actions]}
            case ["consoleText"]:
                return build.console.replace(NOTE, "")
            case ["logText", "progressiveText"]:
                if build.growth:
                    build.console += build.growth.pop(0)
                    build.building = bool(build.growth)
                return _progressive(build.console, query, more=build.building)
            case ["testReport", "api", "json"] if build.suites:
                return {"suites": build.suites}
            case ["artifact", *path]:
                return build.artifacts["/".join(path)]
            case ["execution", "node", id, "log", "logText", "progressiveText"] if build.node(id).log:
                return _progressive(build.node(id).log, query)
            case [self.graph_view_path, what] if build.stages and "graph-view" in self.plugins:
                return _graph_view(build, what, query)
            case [*node, "wfapi", what] if build.stages and "stage-view" in self.plugins:
                return _stage_view(build, build.node(node[2]) if node else None, what)
        return Answer(404)


def _take_name(parts, word):
    names = []
    while parts[:1] == [word]:
        if "/" in parts[1]:
            raise KeyError("a branch's name has to be encoded twice")
        names, parts = [*names, parts[1]], parts[2:]
    return "/".join(names), parts


def _summary(build):
    return {
        "number": build.number,
        "result": None if build.growth else build.result,
        "building": build.building,
        "duration": 90_000,
        "timestamp": 1_800_000_000_000 + build.number * 1000,
        "queueId": build.queue_id,
        "artifacts": [{"relativePath": path} for path in build.artifacts],
    }


def _progressive(text, query, more=False):
    stored = text.encode()
    headers = {"X-Text-Size": str(len(stored)), **({"X-More-Data": "true"} if more else {})}
    return Answer(body=stored[int(query.get("start", 0)) :].replace(b"\n", b"\r\n"), headers=headers)


def _graph_view(build, what, query):
    def node(item, **more):
        return {"id": item.id, "name": item.name, "state": item.result.lower(), **more}

    def tree(stage):
        kind = "PARALLEL" if stage.branch else "STAGE"
        return node(stage, type=kind, totalDurationMillis=4000, children=list(map(tree, stage.children)))

    if what == "log":
        steps = build.node(query["nodeId"]).steps
        return "".join(step.log + (step.error and f"{step.error}\n") for step in steps) or "No logs found\n"
    # A step goes by its arguments. Its kind is the title, which a shell script lacks.
    steps = [
        node(
            step, type="STEP", stageId=stage.id, name="arguments", title=step.name.replace("Shell Script", "")
        )
        for stage in build.all_stages()
        for step in stage.steps
    ]
    data = {"tree": {"stages": list(map(tree, build.stages))}, "allSteps": {"steps": steps}}[what]
    return {"status": "ok", "data": data}


def _blue_ocean(build, parts, query):
    def node(item, kind, **more):
        state = {"RUNNING": "RUNNING", "NOT_BUILT": "SKIPPED"}.get(item.result, "FINISHED")
        result = "UNKNOWN" if state == "RUNNING" else item.result
        fields = {"id": item.id, "displayName": item.name, "state": state, "result": result, "type": kind}
        return {**fields, "durationInMillis": 4000, **more}

    def nodes(stages, around):
        before = around
        for stage in stages:
            edges = [{"id": child.id} for child in stage.children if child.branch]
            first = around if stage.branch else before
            yield node(stage, "PARALLEL" if stage.branch else "STAGE", firstParent=first, edges=edges)
            yield from nodes(stage.children, stage.id)
            before = stage.id

    if parts[1:] == ["log"]:
        steps = build.node(parts[0]).steps_within()
        return "".join(step.log + step.error for step in steps).replace("\n", "\r\n")
    if parts[1:] == ["steps"]:
        listing = [node(step, "STEP") for step in build.node(parts[0]).steps_within()]
    else:
        listing = list(nodes(build.stages, None))
    start = int(query.get("start", 0))
    return listing[start : start + min(int(query.get("limit", PAGE)), PAGE)]


def _stage_view(build, item, what):
    def node(item):
        error = {"error": {"message": item.error, "type": "hudson.AbortException"}} if item.error else {}
        links = {"log": {"href": "wfapi/log"}} if getattr(item, "log", "") else {}
        status = _WFAPI_WORDS.get(item.result, item.result)
        fields = {"id": item.id, "name": item.name, "status": status, "durationMillis": 4000}
        return {"_links": {"self": {"href": "wfapi/describe"}, **links}, **fields, **error}

    if what == "log":
        log = item.log.encode()
        tail = html.escape(log[-WFAPI_LOG_BYTES:].decode(errors="replace"))
        return {"nodeId": item.id, "length": len(tail), "hasMore": len(log) > WFAPI_LOG_BYTES, "text": tail}
    if item is None:
        return {"id": str(build.number), "stages": [node(s) for s in build.all_stages() if not s.branch]}
    return {**node(item), "stageFlowNodes": list(map(node, item.steps_within()[:PAGE]))}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        jenkins, url = self.server.jenkins, urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        fields = (dict(parse_qsl(text, keep_blank_values=True)) for text in (url.query, form))
        request = Request(self.command, url.path, *fields, headers)
        jenkins.requests.append(request)
        fault = jenkins.fault_for(request)
        if isinstance(fault, int):
            fault = Answer(fault, "<html>Oops</html>")
        answer = fault if isinstance(fault, Answer) else jenkins.answer(request)
        if fault == "stall":
            jenkins.stall()
        elif fault != "drop":
            self._send(answer, cut=fault == "cut")

    do_POST = do_GET

    def _send(self, answer, cut):
        body = json.dumps(answer.body) if isinstance(answer.body, dict | list) else answer.body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(answer.status)
        for name, value in {**answer.headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass
