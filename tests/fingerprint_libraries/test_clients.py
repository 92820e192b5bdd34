"""Clients, retries and limiters, used for real against a loopback server."""

import json
import os
import pickle
import subprocess
import sys
import textwrap
import threading
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cachemgr_client.fingerprint import fingerprint
from cachemgr_client.fingerprint.shipping import Unshippable, receive, ship

PRELUDE = """
import asyncio, functools, threading
import aiolimiter, anthropic, backoff, boto3, httpx, limits, openai, pyrate_limiter, ratelimit, requests
import tenacity, urllib3
ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 5}
AWS = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY, "region_name": "us-east-1"}
"""
# Each `f` returns the path that the server saw.
CLIENTS = {
    "openai": """
        client = openai.OpenAI(api_key=KEY, base_url=URL)
        def f(): return client.chat.completions.create(**ASK).id""",
    "async openai": """
        client = openai.AsyncOpenAI(api_key=KEY, base_url=URL, default_headers={"X-Api-Key": KEY})
        async def ask(): return (await client.chat.completions.create(**ASK)).id
        def f(): return asyncio.run(ask())""",
    "azure": """
        client = openai.AzureOpenAI(api_key=KEY, azure_endpoint=URL, api_version="1")
        def f(): return client.chat.completions.with_raw_response.create(**ASK).parse().id""",
    "a method of a resource": """
        create = functools.partial(openai.OpenAI(api_key=KEY, base_url=URL).chat.completions.create, **ASK)
        def f(): return create().id""",
    "anthropic": """
        client = anthropic.Anthropic(api_key=KEY, base_url=URL)
        def f(): return client.messages.create(**ASK).id""",
    "a client in an object": """
        class Labeller:
            def __init__(self, client): self.client = client
            async def ask(self): return (await self.client.messages.create(**ASK)).id
            def __call__(self): return asyncio.run(self.ask())
        f = Labeller(anthropic.AsyncAnthropic(auth_token=KEY, base_url=URL))""",
    "httpx": """
        client = httpx.Client(base_url=URL, headers={"Authorization": KEY}, params={"api_key": KEY})
        def f(): return client.get("a").json()["id"]""",
    "requests": """
        session = requests.Session()
        session.auth, session.headers["X-Auth-Token"] = ("me", KEY), KEY
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=3))
        def f(): return session.get(URL).json()["id"]""",
    "urllib3": """
        pool = urllib3.PoolManager(headers={"Authorization": KEY})
        def f(): return pool.request("GET", URL).json()["id"]""",
    "boto3": """
        s3 = boto3.Session(**AWS).client("s3", endpoint_url=URL)
        def f(): return s3.get_object(Bucket="b", Key="k")["Body"].read().decode(), s3.meta.region_name""",
}
UNSHIPPABLE = {
    "a boto3 resource": """
        bucket = boto3.Session(**AWS).resource("s3", endpoint_url=URL).Bucket("b")
        def f(): return bucket.Object("k").get()["Body"].read()""",
    "a boto3 session": """
        session = boto3.Session(**AWS)
        def f():
            return session.client("s3", endpoint_url=URL).get_object(Bucket="b", Key="k")["Body"].read()""",
}
PACED = {
    "tenacity": "f = tenacity.retry(stop=tenacity.stop_after_attempt(3), wait=tenacity.wait_random())(g)",
    "tenacity, wrapped again": "h = tenacity.retry(g)\nf = functools.wraps(h)(lambda: h())",
    "async tenacity": "@tenacity.retry\nasync def h(): return g()\ndef f(): return asyncio.run(h())",
    "a Retrying": "retrying = tenacity.Retrying(reraise=True)\ndef f(): return retrying(g)",
    "backoff": "f = backoff.on_exception(backoff.expo, OSError, max_tries=3)(g)",
    "ratelimit": "f = ratelimit.sleep_and_retry(ratelimit.limits(calls=99, period=1)(g))",
    "pyrate-limiter": "f = pyrate_limiter.Limiter(pyrate_limiter.Rate(99, 1000)).as_decorator(name='g')(g)",
    "limits": """
        limiter = limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage())
        rate = limits.parse("99/second")
        def f(): return limiter.hit(rate) and g()""",
    "a semaphore": "gate = threading.BoundedSemaphore(2)\ndef f():\n    with gate: return g()",
    **{
        gate: f"""
        gate = {gate}
        async def one():
            async with gate:
                await asyncio.sleep(0)
                return g()
        async def some(): return (await asyncio.gather(one(), one(), one()))[0]
        def f(): return asyncio.run(some())"""
        for gate in ("aiolimiter.AsyncLimiter(2, 0.01)", "asyncio.Semaphore(1)", "asyncio.Lock()")
    },
}
OPENAI = "openai.OpenAI(api_key=KEY, base_url=URL, {})"
SETTINGS = {
    OPENAI: [
        "",
        "default_query={'api-version': '2'}",
        "default_query={'max_tokens': 2}",
        "default_query={'key': 'price'}",
        "default_headers={'OpenAI-Beta': 'a'}",
        "default_headers={'OpenAI-Beta': 'b'}",
        "http_client=httpx.Client(headers={'X-Tenant': 'a'})",
        "http_client=httpx.Client(headers={'X-Tenant': 'b'})",
    ],
    "httpx.Client({})": [
        "",
        "follow_redirects=True",
        "cookies={'lang': 'de'}",
        "params={'author': 'a'}",
        "transport=httpx.HTTPTransport(uds='a.sock')",
        "transport=httpx.MockTransport(lambda request: 1)",
        "transport=httpx.MockTransport(lambda request: 2)",
        "event_hooks={'response': [lambda response: 1]}",
    ],
    "boto3.Session(**AWS).client({}, endpoint_url=URL)": ["'s3'", "'sqs'", "'s3', region_name='eu-west-1'"],
    "tenacity.retry({})(len)": [
        "reraise=False",
        "retry=tenacity.retry_if_result(lambda answer: answer == 1)",
        "retry=tenacity.retry_if_result(lambda answer: answer == 2)",
        "retry_error_callback=lambda state: 1",
    ],
}
EDITS = [
    (OPENAI.format(""), "client.base_url = URL + '/other'"),
    (OPENAI.format(""), "client.model = 'large'"),
    (OPENAI.format(""), "client.chat.completions.create = lambda **ask: 1"),
    ("requests.Session()", "client.headers['Accept-Language'] = 'de'"),
    ("requests.Session()", "client.cookies.set('lang', 'de')"),
    ("requests.Session()", "client.base = URL"),
    (
        "boto3.Session(**AWS).client('s3', endpoint_url=URL)",
        "client.meta.events.register('a', lambda **k: 1)",
    ),
]


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signed = "key-one" in str(self.headers) or "bWU6a2V5LW9uZQ" in str(self.headers)
        body = json.dumps({"id": f"{self.path.partition('?')[0]} {signed}"}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", f"visit={os.urandom(4).hex()}")
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def load():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def load(source, key="key-one", path="/v1", answer=1):
        module = types.ModuleType("notebook")
        module.KEY, module.URL = key, f"http://127.0.0.1:{server.server_port}{path}"
        text = f"{PRELUDE}def g(): return {answer}\n{textwrap.dedent(source)}"
        exec(compile(text, "<cell>", "exec"), vars(module))
        return module

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield load
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("case", CLIENTS | UNSHIPPABLE)
def test_a_client_counts_by_its_address_and_not_by_its_key_or_use(load, case):
    source = (CLIENTS | UNSHIPPABLE)[case]
    function = load(source).f
    taken = fingerprint(function)

    assert "True" in str(function())

    assert (taken.obstacle, taken.changed_state(), taken.outdated()) == (None, None, False)
    assert taken.holds_connections == (case != "a boto3 session")
    assert fingerprint(function).digest == fingerprint(load(source, key="key-two").f).digest == taken.digest
    assert fingerprint(load(source, path="/v2").f).digest != taken.digest


@pytest.mark.parametrize("case", PACED)
def test_a_retried_or_limited_function_counts_by_its_code(load, case):
    function = load(PACED[case]).f
    taken = fingerprint(function)

    assert function() == 1

    assert (taken.obstacle, taken.changed_state(), taken.outdated()) == (None, None, False)
    assert not taken.holds_connections
    assert taken.holds_limiter == ("limit" in case or "emaphore" in case)
    assert fingerprint(function).digest == fingerprint(load(PACED[case]).f).digest == taken.digest
    assert fingerprint(load(PACED[case], answer=2).f).digest != taken.digest


@pytest.mark.parametrize("client", SETTINGS)
def test_settings_that_can_change_an_answer_count(load, client):
    sources = [f"client = {client.format(setting)}\nf = lambda: client" for setting in SETTINGS[client]]

    digests = {fingerprint(load(source).f).digest for source in sources}

    assert len(digests - {None}) == len(sources)


@pytest.mark.parametrize(("client", "edit"), EDITS)
def test_a_change_to_a_client_is_noticed(load, client, edit):
    notebook = load(f"client = {client}\nf = lambda: client")
    taken = fingerprint(notebook.f)

    exec(edit, vars(notebook))

    assert taken.outdated()
    assert fingerprint(notebook.f).digest not in (taken.digest, None)


def test_the_settings_of_the_openai_module_count_and_travel(load, monkeypatch):
    notebook = load("def f(): return openai.chat.completions.create(**ASK).id")
    monkeypatch.setattr(notebook.openai, "api_key", "key-one")
    monkeypatch.setattr(notebook.openai, "base_url", f"{notebook.URL}/first/")
    taken, shipment = fingerprint(notebook.f), ship(notebook.f)

    notebook.openai.base_url = f"{notebook.URL}/second/"

    assert taken.outdated() and fingerprint(notebook.f).digest != taken.digest
    assert receive(shipment)() == "/v1/first/chat/completions True"
    receive(ship(None))


def test_a_key_that_the_code_reads_counts(load):
    source = f"client = {OPENAI.format('')}\nf = lambda: hash(client.api_key)"

    assert fingerprint(load(source).f).digest != fingerprint(load(source, key="key-two").f).digest


def test_a_client_behind_a_loader_or_an_ignored_name_still_holds_connections(load):
    from cachemgr_client import op

    loaded = load("client = functools.cache(lambda: httpx.Client())\nf = lambda: client()").f
    ignored = op(load(CLIENTS["httpx"]).f, ignore="client")

    assert fingerprint(loaded).holds_connections and fingerprint(ignored).holds_connections


@pytest.mark.slow
def test_used_clients_and_limiters_work_in_a_new_process(load):
    functions = {case: load(source).f for case, source in (CLIENTS | PACED).items()}
    expected = {case: (function(), fingerprint(function).digest) for case, function in functions.items()}
    worker = (
        "import pickle, sys\nfrom cachemgr_client.fingerprint import fingerprint, shipping\n"
        "got = {case: shipping.receive(data) for case, data in pickle.load(sys.stdin.buffer).items()}\n"
        "pickle.dump({case: (f(), fingerprint(f).digest) for case, f in got.items()}, sys.stdout.buffer)"
    )
    shipments = pickle.dumps({case: ship(function) for case, function in functions.items()})

    done = subprocess.run([sys.executable, "-c", worker], input=shipments, capture_output=True)

    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout) == expected


@pytest.mark.parametrize("case", UNSHIPPABLE)
def test_what_belongs_to_one_process_is_named(load, case):
    with pytest.raises(Unshippable, match=r"^(bucket|session) cannot be sent .* functools.cache loader"):
        ship(load(UNSHIPPABLE[case]).f)
