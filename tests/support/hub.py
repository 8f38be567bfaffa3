"""A stand-in for the Hugging Face hub on this machine, which serves one folder as a model."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # the files of each, the latest last
        self.failing = set()  # files that it can't give just now
        self.is_gated = False
        self.requests, self.sent = [], []

    def publish(self, folder):
        commit = hashlib.sha1(bytes([len(self.commits)])).hexdigest()
        self.commits[commit] = {file.name: file.read_bytes() for file in folder.iterdir()}
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].strip("/").split("/")
        hub.requests.append(self.path)
        commit = next((part for part in parts if part in hub.commits), list(hub.commits)[-1])
        files = hub.commits[commit]
        if "tree" in parts:
            listing = [{"type": "file", "path": n, "size": len(c), "oid": _hash(c)} for n, c in files.items()]
            self._reply(200, json.dumps(listing).encode())
        elif parts[0] == "api":
            self._reply(200, json.dumps({"id": "/".join(parts[2:4]), "sha": commit}).encode())
        elif hub.is_gated:
            self._reply(401, headers={"X-Error-Code": "GatedRepo"})
        elif parts[-1] in hub.failing:
            self._reply(403)
        else:
            hub.sent += parts[-1:] if self.command == "GET" else []
            self._reply(200, files[parts[-1]], {"X-Repo-Commit": commit, "ETag": _hash(files[parts[-1]])})

    do_HEAD = do_GET

    def _reply(self, status, content=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def _hash(content):
    return hashlib.sha1(content).hexdigest()
