"""A stand-in for GitHub's API on the loopback interface, with its limits and its bad days.

    with GitHub() as hub:
        hub.add_pull(7, sha)
        hub.fail("POST", "/comments$", 502, applied=True)
        gpulane("publish", ..., env=hub.env)

As a process, `python tests/support/github.py --pull 7:SHA` prints its variables as one line of JSON.
`GET /_state` shows what was published, and `POST /_call/add_run` calls a method with JSON arguments.
"""

import argparse
import contextlib
import copy
import json
import re
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from support.github_data import BOT, PERSON, REPO, Repository
from support.github_routes import DENIED, ROUTES, Refusal, Reply

APP_TOKEN, USER_TOKEN, READ_TOKEN = "app-token", "user-token", "read-only-token"
PERMISSIONS = frozenset({"pull-requests", "issues", "checks", "statuses", "actions"})
HANGING = threading.Event()  # set when a request will get no answer
SECONDARY_LIMIT = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."


@dataclass
class Exchange:
    verb: str
    path: str
    query: dict
    body: object
    authorization: str | None
    user: dict | None = None
    template: str | None = None  # the path in the OpenAPI description
    reply: Reply | None = None


@dataclass
class _Fault:
    verb: str
    pattern: str
    reply: Reply | str
    times: int
    applied: bool


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url = urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(data) if data else None
        request = Exchange(
            self.command, url.path, dict(parse_qsl(url.query)), body, self.headers["Authorization"]
        )
        reply = self.server.answer(request)
        if reply == "hang":
            HANGING.set()
            self.rfile.read(1)  # until the client gives up
        elif reply != "drop":
            with contextlib.suppress(ConnectionError):
                self._send(reply)

    def _send(self, reply):
        raw = isinstance(reply.body, bytes)
        data = reply.body if raw else b"" if reply.body is None else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        kind = "application/octet-stream" if raw else "application/json; charset=utf-8"
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *args):
        pass


class GitHub(Repository):
    """`prefix="/api/v3"` makes it an Enterprise Server. Logs and archives come from a second port."""

    def __init__(self, prefix="", port=0):
        self._servers = [ThreadingHTTPServer(("127.0.0.1", number), _Handler) for number in (port, 0)]
        self._servers[0].answer, self._servers[1].answer = self._answer, self._answer_storage
        self.site, self.storage = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        super().__init__(self.site)
        self.url = self.site + prefix
        self.env = {"GITHUB_API_URL": self.url, "GITHUB_SERVER_URL": self.site, "GITHUB_TOKEN": APP_TOKEN}
        self.tokens = {
            APP_TOKEN: (BOT, PERMISSIONS),
            USER_TOKEN: (PERSON, PERMISSIONS),
            READ_TOKEN: (BOT, ()),
        }
        self.exchanges, self.downloads = [], []
        self.page_limit = 100
        self.remaining, self.reset = 1000, int(time.time()) + 3600
        self._prefix, self._faults, self._writes, self._lock = prefix, [], [], threading.Lock()

    def __enter__(self):
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def fail(self, verb, pattern, status, times=1, applied=False, message="Server Error", headers=None):
        """`status` may be "hang" or "drop". With `applied`, the request takes effect all the same."""
        reply = status if isinstance(status, str) else Reply(status, {"message": message}, headers or {})
        self._faults.append(_Fault(verb, pattern, reply, times, applied))

    def rate_limit(self, verb, pattern, seconds, status=403, times=1):
        self.fail(verb, pattern, status, times, message=SECONDARY_LIMIT, headers={"Retry-After": seconds})

    def _answer(self, request):
        with self._lock:
            if request.path == "/_state":
                return Reply(200, self.state())
            if request.path.startswith("/_call/"):
                return Reply(200, getattr(self, request.path.removeprefix("/_call/"))(**request.body))
            self.exchanges.append(request)
            request.path = request.path.removeprefix(self._prefix)
            return self._with_faults(request, self._dispatch)

    def _answer_storage(self, request):
        with self._lock:
            self.downloads.append(request)
            return self._with_faults(request, self._blob)

    def _blob(self, request):
        if request.authorization:
            raise Refusal(401, "Server failed to authenticate the request")
        return Reply(200, self.blobs[int(request.path[1:])])

    def _with_faults(self, request, serve):
        waiting = (f for f in self._faults if f.times and f.verb == request.verb)
        fault = next((f for f in waiting if re.search(f.pattern, request.path)), None)
        if not fault or fault.applied:
            try:
                request.reply = copy.deepcopy(serve(request))
            except Refusal as refusal:
                request.reply = refusal.reply
        if fault:
            fault.times -= 1
        return fault.reply if fault else request.reply

    def _dispatch(self, request):
        token = (request.authorization or "").partition(" ")[2]
        if token and token not in self.tokens:
            raise Refusal(401, "Bad credentials")
        request.user, permissions = self.tokens.get(token, (None, ()))
        if not token and (request.verb != "GET" or re.search(r"^/user$|/logs$|/zip$", request.path)):
            raise Refusal(401, "Requires authentication")
        self._count(request)
        if request.path == ("/api/graphql" if self._prefix else "/graphql"):
            return Reply(200, {"data": {"viewer": {"login": request.user["login"]}}})
        for verb, template, needs, handler in ROUTES:
            match = re.fullmatch(_pattern(template), request.path)
            if match and verb == request.verb:
                request.template = template
                if needs and needs not in permissions:
                    raise Refusal(403, DENIED)
                values = (int(v) if v.isdigit() and len(v) < 20 else v for v in match.groups())
                return handler(self, request, *values)
        raise Refusal(404, "Not Found")

    def _count(self, request):
        if time.time() >= self.reset:
            self.remaining, self.reset = 1000, int(time.time()) + 3600
        if not self.remaining:
            headers = {"X-RateLimit-Limit": 1000, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": self.reset}
            raise Refusal(403, "API rate limit exceeded for installation", headers)
        self.remaining -= 1
        if request.verb != "GET":
            self._writes = [when for when in self._writes if when > time.monotonic() - 60]
            if len(self._writes) >= 80:
                raise Refusal(403, SECONDARY_LIMIT, {"Retry-After": 60})
            self._writes.append(time.monotonic())


def _pattern(template):
    return re.sub(r"\{\w+\}", "([^/]+)", template.replace("{owner}/{repo}", REPO))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--pull", action="append", default=[], metavar="NUMBER:SHA")
    options = parser.parse_args()
    with GitHub(port=options.port) as hub:
        for pull in options.pull:
            number, sha = pull.split(":")
            hub.add_pull(int(number), sha)
        print(json.dumps({**hub.env, "GITHUB_REPOSITORY": REPO}), flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
