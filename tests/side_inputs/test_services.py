"""Calls to a service are announced before they are made, and its credentials are no side inputs."""

import asyncio
import functools
import hashlib
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import httpx
import openai
import pytest
import requests

from cachemgr.errors import InputError
from cachemgr_client.side_inputs.observer import Observer
from observing import is_current, names, observe


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.charges += 1
        body = json.dumps({"choices": [{"message": {"content": "good"}}], "TableNames": []}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(folder, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.charges, server.url = 0, f"http://localhost:{server.server_port}"
        server.call = f"a network call (localhost:{server.server_port})"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for name, value in {
            "OPENAI_BASE_URL": server.url,
            "OPENAI_API_KEY": "first",
            "no_proxy": "*",
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("HOME", str(folder))
        yield server
        server.shutdown()


def ask(client):
    return client.chat.completions.create(model="synthetic", messages=[])


def ask_async(make):
    async def run():
        async with make() as client:
            await ask(client)

    asyncio.run(run())


def test_of_all_that_the_openai_client_reads_only_the_choice_of_service_counts(service):
    shared, shared_async, loader = (
        openai.OpenAI(),
        openai.AsyncOpenAI(),
        functools.cache(lambda: openai.OpenAI()),
    )
    chosen = {"OPENAI_BASE_URL", "OPENAI_CUSTOM_HEADERS"}

    found = [
        observe(lambda: ask(shared)),
        observe(lambda: ask(shared)),
        observe(lambda: ask_async(lambda: shared_async)),
        observe(lambda: ask(openai.OpenAI())),
        observe(lambda: ask(openai.OpenAI(api_key=os.environ["OPENAI_API_KEY"]))),
        observe(lambda: ask_async(openai.AsyncOpenAI)),
        observe(lambda: ask(loader()), loader),
        observe(lambda: ask(loader()), loader),
    ]

    assert list(map(names, found)) == [set()] * 3 + [chosen] * 5
    assert {each.untracked for each in found} == {(service.call,)}


def test_a_secret_counts_unless_it_signs_in(service, monkeypatch):
    for name in "LABELLER", "SECRET_KEY", "STOP_TOKEN", "API_KEY_SALT", "LOGIN":
        monkeypatch.setenv(name, name.lower())
    Path("key.txt").write_text("from-a-file\n")
    Path(".netrc").write_text("machine localhost login a password b\n")

    def step():
        salted = hashlib.sha256((os.environ["SECRET_KEY"] + os.environ["API_KEY_SALT"]).encode()).hexdigest()
        body = {"user": salted, "stop": os.environ["STOP_TOKEN"]}
        httpx.post(service.url, json=body, headers={"Authorization": "Bearer " + os.environ["LABELLER"]})
        requests.post(service.url, headers={"X-Api-Key": Path("key.txt").read_text().strip()})
        requests.post(service.url, auth=("me", os.environ["LOGIN"]))

    assert names(observe(step)) == {"SECRET_KEY", "STOP_TOKEN", "API_KEY_SALT"}
    assert names(observe(lambda: os.environ["OPENAI_API_KEY"])) == {"OPENAI_API_KEY"}


def test_of_an_aws_profile_only_the_region_and_endpoint_count(service, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    os.mkdir(".aws")
    Path(".aws/config").write_text("[default]\nregion = eu-west-1\n")
    Path(".aws/credentials").write_text("[default]\naws_access_key_id = a\naws_secret_access_key = b\n")

    observed = observe(lambda: boto3.Session().client("dynamodb", endpoint_url=service.url).list_tables())

    Path(".aws/credentials").write_text("[default]\naws_access_key_id = c\naws_secret_access_key = d\n")
    Path(".aws/config").write_text("[default]\nregion = eu-west-1\noutput = json\n")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "e")
    assert is_current(observed) and not any("/" in name for name in names(observed))
    Path(".aws/config").write_text("[default]\nregion = us-east-1\n")
    assert not is_current(observed)


def test_a_refusal_stops_the_call_and_every_retry(service):
    def refuse(what):
        raise InputError(what)

    client = openai.OpenAI()
    ask(client)

    with Observer(on_untracked=refuse) as observer:
        for _ in range(2):
            with pytest.raises((InputError, openai.APIConnectionError)):
                ask(client.with_options(max_retries=0))

    assert (service.charges, observer.finish().untracked) == (1, (service.call,))


def test_each_call_is_announced_once_and_not_beyond_an_observer_that_accepts_it(service):
    inner, outer = [], []
    earlier = socket.create_connection(("localhost", service.server_port))

    with earlier, Observer(on_untracked=outer.append) as enclosing:
        found = observe(
            lambda: [earlier.sendall(b"P") for _ in "ab"], on_untracked=inner.append, accepts=True
        )

    assert (inner, found.untracked) == ([service.call], (service.call,))
    assert (outer, enclosing.finish().untracked) == ([], ())


def test_an_ignored_variable_is_no_side_input():
    assert names(observe(lambda: (os.getenv("A"), os.getenv("B")), ignore=["A"])) == {"B"}
