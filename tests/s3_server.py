"""moto's S3 on loopback, in a process of its own, with a log of the requests that it answers.

The access key `limited` may only use the prefix `team/`, and `writer` may only put objects there.
"""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import boto3

_SERVE = """
import sys
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

moto = DomainDispatcherApplication(create_backend_app)

def is_forbidden(request):
    key, signature = request["PATH_INFO"].split("/", 2)[2:], request.get("HTTP_AUTHORIZATION", "")
    is_inside = key[0].startswith("team/") if any(key) else "prefix=team%2F" in request["QUERY_STRING"]
    if "Credential=writer/" in signature:
        return not (is_inside and request["REQUEST_METHOD"] in ("PUT", "POST"))
    return "Credential=limited/" in signature and not is_inside

def logged(request, respond):
    with open(sys.argv[1], "a") as log:
        print(request["REQUEST_METHOD"], request["RAW_URI"], file=log)
    if is_forbidden(request):
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        refusal = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        return [] if request["REQUEST_METHOD"] == "HEAD" else [refusal]
    return moto(request, respond)

server = make_server("127.0.0.1", 0, logged, threaded=True)
print(server.port, flush=True)
server.serve_forever()
"""


class S3Server:
    def __init__(self, url, log):
        self._log = log
        self.env = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def use(self, monkeypatch):
        """Point this process, and those that it starts, at the server alone. Returns a client."""
        import s3fs

        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        return boto3.Session().client("s3", endpoint_url=self.env["AWS_ENDPOINT_URL"])

    def requests(self):
        """The method and the address of each request since the last call."""
        lines = self._log.read_text().splitlines()
        self._log.write_text("")
        return [tuple(line.split(" ", 1)) for line in lines]

    def downloads(self):
        """The objects fetched since the last call, as `/bucket/key`."""
        fetched = (re.match(r"/[^/?]+/[^?]+", uri) for method, uri in self.requests() if method == "GET")
        return [match[0] for match in fetched if match]


@contextmanager
def s3_server(folder):
    log = folder / "requests.log"
    log.write_text("")
    with open(folder / "server.log", "w") as errors:
        command = [sys.executable, "-c", _SERVE, log]
        env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        env["AWS_EC2_METADATA_DISABLED"] = "true"
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            try:
                yield S3Server(f"http://127.0.0.1:{int(process.stdout.readline())}", log)
            finally:
                process.kill()
