"""The habits of SAM's two clients, for the programs of test jobs. It runs on the workers' Python."""

import http.client
import json
import os
import re
import socket
import time
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit


class Answer(NamedTuple):
    code: int
    text: str
    retry_after: int


class Client:
    def __init__(self, name=None, **to_start):
        method, verb = ("POST", "startProject") if to_start else ("GET", "findProject")
        self.project = self.ok(method, self.base, verb, name=name or os.environ["SAM_PROJECT"], **to_start)

    def ok(self, *words, **fields):
        answer = self.call(*words, **fields)
        assert answer.code == 200, answer
        return answer.text

    def establish(self, **fields):
        number = self.ok("POST", self.project, "establishProcess", appname="demo", appversion="1.0-a", **fields)
        return f"{self.project}/{self.processes}/{int(number)}"

    def next(self, process):
        while (answer := self.call("POST", process, "getNextFile")).code == 202:
            time.sleep(answer.retry_after)
        assert answer.code == (200 if answer.text else 204), answer
        return answer.text

    def files(self, process):
        return iter(lambda: self.next(process), "")

    def update(self, process, filename, status="consumed"):
        return self.call("POST", process, "updateFileStatus", filename=filename, status=status).code

    def summary(self):
        return json.loads(self.ok("GET", self.project, "summary", format="json"))


class Samweb(Client):
    """HTTP/1.1, and it accepts JSON even where it reads text."""

    processes = "process"
    base = os.environ.get("SAM_WEB_BASE_URL")

    def call(self, method, url, verb, **fields):
        where, form = urlsplit(url), urlencode(fields, errors="surrogateescape")
        connection = http.client.HTTPConnection(where.netloc)
        query, body = (f"?{form}", None) if method == "GET" else ("", form)
        connection.request(method, f"{where.path}/{verb}{query}", body, {"Accept": "application/json"})
        with connection.getresponse() as response:
            assert response.headers["Content-Type"]
            return Answer(response.status, os.fsdecode(response.read()), int(response.headers["Retry-After"] or 0))


class Ifdh(Client):
    """HTTP/1.0, read until it closes. Nearly everything is percent-encoded, and an empty field is a bare name."""

    processes = "processes"
    base = os.environ.get("IFDH_BASE_URI")

    def send(self, method, url, verb, **fields):
        where = urlsplit(url)
        form = "&".join(f"{name}={encoded(value)}" if value != "" else name for name, value in fields.items())
        query, body = (f"?{form}", "") if method == "GET" else ("", form)
        connection = socket.create_connection((where.hostname, where.port))
        head = f"{method} {where.path}/{encoded(verb)}{query} HTTP/1.0\r\nFrom: root@elsewhere\r\n"
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        return connection

    def call(self, *words, **fields):
        with self.send(*words, **fields) as connection, connection.makefile("rb") as stream:
            head, _, text = os.fsdecode(stream.read()).partition("\r\n\r\n")
        assert "\r\n" in head and "chunked" not in head
        retry_after = re.search(r"\nRetry-After: (\d+)", head)
        return Answer(int(head.split()[1]), text, int(retry_after[1]) if retry_after else 0)


def encoded(value):
    return re.sub(rb"\W", lambda match: b"%%%02x" % match[0][0], os.fsencode(str(value))).decode()


def note(line, name="processed"):
    with open(name, "a", errors="backslashreplace") as file:
        print(line, file=file)


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)


def work(path):
    with open(path) as file:
        note(file.readline().strip())
