"""A key in a global does not count while the code does nothing with it but sign in."""

import textwrap

import pytest

from cachemgr_client.fingerprint import fingerprint

# Nothing is called, so the standard library's client can stand for all, on every interpreter.
SCRIPT = """
import hashlib, types, urllib.request
from urllib.request import Request
API_KEY = {key!r}
HEADERS = {{"Authorization": "Bearer " + API_KEY, "Accept": {accept!r}}}
config = types.SimpleNamespace(TOKEN=API_KEY)
def post(url, headers): return headers
async def f(x):
    send = x.{verb}
{body}
"""
SIGNS_IN = [
    'return Request(x, headers={"Authorization": f"Bearer {API_KEY}"})',
    'return urllib.request.Request(x, headers={"A": x, "x-api-key": API_KEY, "B": x}, data=[y for y in x])',
    'h = {"Authorization": "Bearer " + API_KEY}\nreturn Request(x if x else 1, headers=h, data=await x)',
    'h = {"Authorization": config.TOKEN}\nreturn [Request(x, x, x, headers=h), Request(url=x, headers=h)]',
    "return Request(x, headers=HEADERS)",
    "from openai import OpenAI\nreturn OpenAI(api_key=API_KEY, base_url=x)",
    "import httpx\nasync with httpx.AsyncClient() as c:\n    return await c.post(x, headers=HEADERS, json=x)",
    'import requests\ns = requests.Session()\ns.headers["Authorization"] = API_KEY\nreturn s.get(x)',
    "import requests\ns = requests.Session()\ns.headers.update(HEADERS)\nreturn s.get(x)",
    'return lambda: x.send(Request(x, headers={"Authorization": API_KEY}))',
]
COMPUTES = [
    "return Request(x, headers=HEADERS), hashlib.sha1(API_KEY.encode())",
    'return Request(x, headers={"Authorization": API_KEY}), lambda: API_KEY',
    'return Request(x, headers={"Authorization": API_KEY}, data=API_KEY)',
    'return Request(x, headers={"Authorization": x, "X-Account": API_KEY})',
    'return Request(x, headers={API_KEY: "Authorization"})',
    'return Request(x, headers=x, data={"Authorization": API_KEY})',
    "return Request(HEADERS, headers=x)",
    'h = {"Authorization": API_KEY}\nreturn Request(x, headers=h), h',
    'h = {"Authorization": API_KEY}\nreturn Request(x, headers=h), Request(h, x)',
    'h = {"Authorization": API_KEY}\nreturn Request(x, headers=h), locals()',
    'return Request(x, headers=(h := {"Authorization": API_KEY})), h',
    "return Request(x), post(x, headers=HEADERS)",
    "return x.post(x, headers=HEADERS)",
    'return Request(x), {"Authorization": API_KEY}',
    "return Request(x, headers=HEADERS), config",
]


def digest(project, body, key="first", accept="json", verb="urlopen"):
    script = SCRIPT.format(key=key, accept=accept, verb=verb, body=textwrap.indent(body, "    "))
    return fingerprint(project.load(script).f).digest


@pytest.mark.parametrize("body", SIGNS_IN)
def test_a_key_that_only_signs_in_does_not_count(project, body):
    assert digest(project, body) == digest(project, body, key="second") is not None


@pytest.mark.parametrize("body", COMPUTES)
def test_any_other_use_makes_it_count(project, body):
    assert digest(project, body) != digest(project, body, key="second")


def test_other_headers_count(project):
    body = "return Request(x, headers=HEADERS)"
    assert digest(project, body) != digest(project, body, accept="xml")


def test_a_request_that_is_only_built_holds_its_key(project):
    body = "return Request(x, headers=HEADERS)"
    assert digest(project, body, verb="lower") != digest(project, body, verb="lower", key="second")
