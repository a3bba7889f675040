"""Starts `bayestream serve`, and talks to it as a user's program would."""

import json
import socket
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from bayestream_workers.local.servers import HOST, free_port
from support.service import BAYESTREAM, wait_for


class Door:
    def __init__(self, name):
        self.name, self.port, self.spamd_port = name, free_port(), free_port()

    def request(self, method, path, body=None, **headers):
        """The status, and the JSON or the text."""
        with closing(HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict | list) else body, headers)
            response = connection.getresponse()
            is_json = response.headers["content-type"] == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def post(self, route, body, **headers):
        return self.request("POST", f"/v1/{self.name}/{route}", body, **headers)

    def ask(self, body):
        status, answer = self.post("predict?keep=false", body)
        assert status == 200, answer
        return answer

    def exchange(self, request, port=None):
        """Raw bytes to the spamd port, and all that comes back."""
        with socket.create_connection((HOST, port or self.spamd_port), timeout=30) as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    def spamd(self, command, mail, *headers, version="1.5"):
        """The lines of the response's head, and its body."""
        head = "\r\n".join([f"{command} SPAMC/{version}", f"Content-length: {len(mail)}", *headers, "", ""])
        lines, _, body = self.exchange(head.encode() + mail).partition(b"\r\n\r\n")
        return lines.decode().splitlines(), body

    def is_up(self):
        with suppress(OSError):
            return self.request("GET", "/healthz")


@contextmanager
def serving(model, *arguments, with_spamd=False):
    door = Door(model.name)
    ports = ["--port", door.port, *(["--spamd-port", door.spamd_port] if with_spamd else [])]
    process = model.start(*ports, *arguments, command=(*BAYESTREAM, "serve"))
    wait_for(lambda: door.is_up() or process.poll() is not None, 200)
    assert process.poll() is None, model.log.read_text()
    yield door
    process.terminate()
    assert process.wait(10) == 0
    assert "Traceback" not in model.log.read_text()
