"""A real registry on loopback, with a token issuer whose passwords really expire."""

import base64
import json
import os
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from support.waiting import wait_until

SERVICE = "test-registry"
# So that a pytest that is killed leaves no server running.
ENDS_WITH_US = ["setpriv", "--pdeathsig", "TERM"]


def _encode(data):
    raw = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


class Issuer(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _IssuerHandler)
        self.key, self.certificate = folder / "key.pem", folder / "certificate.pem"
        make = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-days",
            "2",
            "-subj",
            "/CN=issuer",
        ]
        subprocess.run(
            [*make, "-keyout", self.key, "-out", self.certificate], check=True, capture_output=True
        )
        self.passwords = {}  # password -> expiry, and the actions that it allows
        self.repositories = None  # a folder; if set, nobody may only pull what is not there, as on Quay
        self.refusals = []  # (status, headers) for the next requests
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def sign(self, access):
        chain = ["".join(self.certificate.read_text().splitlines()[1:-1])]
        now = int(time.time())
        claims = {
            "iss": SERVICE,
            "aud": SERVICE,
            "sub": "ci",
            "nbf": now - 5,
            "exp": now + 300,
            "access": access,
        }
        body = f"{_encode({'typ': 'JWT', 'alg': 'RS256', 'x5c': chain})}.{_encode(claims)}"
        sign = ["openssl", "dgst", "-sha256", "-sign", self.key]
        signature = subprocess.run(sign, input=body.encode(), check=True, capture_output=True).stdout
        return f"{body}.{_encode(signature)}"


class _IssuerHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        basic = self.headers.get("Authorization", "").removeprefix("Basic ")
        self._issue(base64.b64decode(basic).decode().partition(":")[2], parse_qs(urlsplit(self.path).query))

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._issue((form.get("refresh_token") or form["password"])[0], form)

    def _issue(self, password, query):
        if self.server.refusals:
            return self._reply(*self.server.refusals.pop(0), {})
        expiry, allowed = self.server.passwords.get(password, (0, ()))
        if password and expiry <= time.time():
            return self._reply(401, {}, {"errors": [{"code": "UNAUTHORIZED", "message": "bad credential"}]})
        access = []
        for scope in " ".join(query.get("scope", ())).split():
            kind, name, actions = scope.split(":")
            if (
                self.server.repositories
                and actions == "pull"
                and not (self.server.repositories / name).exists()
            ):
                continue
            access.append(
                {"type": kind, "name": name, "actions": [a for a in actions.split(",") if a in allowed]}
            )
        token = self.server.sign(access)
        return self._reply(200, {}, {"token": token, "access_token": token})

    def _reply(self, status, headers, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class PrivateRegistry:
    def __init__(self, folder):
        self.folder = folder
        self.issuer = Issuer(folder)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.host = f"127.0.0.1:{probe.getsockname()[1]}"
        realm = f"http://127.0.0.1:{self.issuer.server_port}/token"
        token = {
            "realm": realm,
            "service": SERVICE,
            "issuer": SERVICE,
            "rootcertbundle": str(self.issuer.certificate),
        }
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": True}},
            "http": {"addr": self.host, "secret": "test"},
            "auth": {"token": token},
        }
        (folder / "config.yml").write_text(json.dumps(config))
        self._process = None

    def password(self, seconds=3600, actions=("pull", "push")):
        """Goes with any user name. Like many real ones, it is a JSON Web Token that tells its expiry."""
        expiry = int(time.time() + seconds)
        password = f"{_encode({'alg': 'none'})}.{_encode({'exp': expiry})}.{_encode(os.urandom(12))}"
        self.issuer.passwords[password] = (expiry, actions)
        return password

    def hide_missing_repositories(self, monkeypatch):
        monkeypatch.setattr(self.issuer, "repositories", self.folder / "data/docker/registry/v2/repositories")

    def expire(self, password):
        self.issuer.passwords[password] = (0, ())

    def repository(self):
        return f"{self.host}/team/ci-{os.urandom(4).hex()}"

    def tags(self, repository):
        folder = self.folder / "data/docker/registry/v2/repositories" / repository.partition("/")[2]
        return sorted(path.name for path in folder.glob("_manifests/tags/*"))

    def start(self):
        if self._process is None:
            with (self.folder / "log").open("ab") as log:
                serve = [*ENDS_WITH_US, "docker-registry", "serve", self.folder / "config.yml"]
                self._process = subprocess.Popen(serve, stdout=log, stderr=log)
            wait_until(self._answers, "the registry")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _answers(self):
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{self.host}/", timeout=5
            ).close()
        except OSError:
            return False
        return True
