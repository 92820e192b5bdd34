"""Proxies on loopback, in threads of the test's process."""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from urllib.parse import urlsplit

# A server believes forwarded headers from 127.0.0.1 alone, so this stands for another machine.
ELSEWHERE = "127.0.0.2"


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        self.server.seen.append((self.path, self.headers))
        if not (route := self.server.route(self.path)):
            return self.send_error(404)
        port, path = route
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = dict(self.headers) | self.server.added
        upstream = HTTPConnection("127.0.0.1", port, timeout=90, source_address=(ELSEWHERE, 0))
        upstream.request(self.command, path, body, headers)
        reply = upstream.getresponse()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.read())
        upstream.close()

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass


@contextmanager
def _serving(route, added, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.route, proxy.added, proxy.seen = route, added, []
        proxy.url = f"{'https' if tls else 'http'}://127.0.0.1:{proxy.server_port}"
        if tls:
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        proxy.handle_error = lambda *_: None  # Browsers open connections that they never use.
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def forward_proxy(server):
    """What HTTP_PROXY names. It sends everything to this one server, and lists it in `seen`."""
    return _serving(lambda url: (server.port, urlsplit(url)._replace(scheme="", netloc="").geturl()), {})


@contextmanager
def tls_proxy(servers, prefix, folder):
    """It ends TLS, takes the prefix off, and gives the servers a request each in turn."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy -addext"
    arguments = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    tls, turns = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), cycle(servers)
    tls.load_cert_chain(certificate, key)

    def route(path):
        return path.startswith(f"{prefix}/") and (next(turns).port, path.removeprefix(prefix))

    with _serving(route, {"X-Forwarded-Proto": "https"}, tls) as proxy:
        proxy.certificate = certificate
        yield proxy
