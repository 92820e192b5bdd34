"""A stand-in for a paid chat API, which counts charges and requests in flight, and fails on request.

It is a process of its own on loopback, so that no job sees its threads and sockets. Each account has its own
base URL and bill. The answer to a chat is `answer(system message, last message)`.
"""

import json
import re
import sys
import threading
import time
import urllib.request
import uuid
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from servers import _Process

PROMPT = "Label it"
HANG_SECONDS = 120


def answer(prompt, text):
    return f"{prompt[:20]}: {text.upper()[:40]}"


class PaidService(_Process):
    def start(self):
        found = self._launch([sys.executable, __file__], r"on (http://127\.0\.0\.1:\d+)\n")
        assert found, self.log
        self.url = found[1]
        return self

    def new_account(self):
        return Account(f"{self.url}/{uuid.uuid4().hex}")


class Account:
    def __init__(self, home):
        self._home, self.url = home, f"{home}/v1"

    def _ask(self, route, body=None):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self._home}/{route}", json.dumps(body).encode(), timeout=60) as response:
            return json.load(response)

    def behave(self, latency=0.0, faults=(), retry_after=None):
        """`faults` gives a text the fates of its next requests: a status such as 429, or "hang"."""
        self._ask("behave", {"latency": latency, "faults": dict(faults), "retry_after": retry_after})

    def release(self):
        """Fail the requests that hang, so that the calls which were abandoned in this process end."""
        self._ask("release")

    def requests(self):
        """In order of arrival, each with its `text`, `key`, `time`, `fate` and the number `in_flight`."""
        return self._ask("requests")

    def charges(self):
        """How often each text was paid for. A request is charged as it arrives, unless it is to fail."""
        return Counter(request["text"] for request in self.requests() if request["fate"] == 200)

    def times(self, text):
        return [request["time"] for request in self.requests() if request["text"] == text]

    def most_in_flight(self):
        return max(request["in_flight"] for request in self.requests())


class _Books:
    def __init__(self):
        self.behaviour = {"latency": 0.0, "faults": {}, "retry_after": None}
        self.requests, self.in_flight = [], 0
        self.released = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    accounts = defaultdict(_Books)  # noqa: RUF012
    lock = threading.Lock()

    def do_POST(self):
        account, route = re.fullmatch(r"/(\w+)/(.*)", self.path).groups()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.lock:
            books = self.accounts[account]
        match route:
            case "v1/chat/completions":
                self._chat(books, body["messages"])
            case "behave":
                books.behaviour = body
                self._send(200, {})
            case "release":
                books.released.set()
                self._send(200, {})
            case "requests":
                self._send(200, list(books.requests))
            case _:
                self._send(404, {})

    def _chat(self, books, messages):
        text, behaviour = messages[-1]["content"], books.behaviour
        with self.lock:
            fate = (behaviour["faults"].get(text) or [200]).pop(0)
            books.in_flight += 1
            seen = {"key": self.headers["Authorization"].split()[-1], "in_flight": books.in_flight}
            books.requests.append({"text": text, "fate": fate, "time": time.monotonic(), **seen})
        books.released.wait({200: behaviour["latency"], "hang": HANG_SECONDS}.get(fate, 0))
        with self.lock:
            books.in_flight -= 1
        if fate == 200:
            message = {"role": "assistant", "content": answer(messages[0]["content"], text)}
            choice = {"index": 0, "finish_reason": "stop", "message": message}
            usage = {"prompt_tokens": 2, "completion_tokens": 1, "total_tokens": 3}
            chat = {"id": "chat", "object": "chat.completion", "created": 0, "model": "small"}
            self._send(200, chat | {"choices": [choice], "usage": usage})
        elif fate == "hang":
            self.close_connection = True
        else:
            self._send(fate, {"error": {"message": f"refused {text}"}}, behaviour["retry_after"])

    def _send(self, status, body, retry_after=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if retry_after is not None:
            self.send_header("Retry-After", str(retry_after))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), _Handler) as server:
        print(f"on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
