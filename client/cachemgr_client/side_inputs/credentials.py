"""What a service's client reads in order to get in. It does not change the answer, so it is no side input."""

import base64
import binascii
import os
import re
from collections.abc import Container, Iterator
from types import FrameType

from cachemgr_client.file_digests import head_of
from cachemgr_client.side_inputs import callers, file_probes, probes

_CLIENTS = frozenset(
    """openai anthropic boto3 botocore aiobotocore s3transfer httpx httpx2 httpcore httpcore2 requests urllib3
    aiohttp certifi truststore distro ssl netrc huggingface_hub""".split()  # noqa: SIM905
)

# A name that can mean nothing else. `STOP_TOKEN` and `SECRET_KEY` can, so they must be seen to be sent.
_CREDENTIAL = re.compile(
    r"(^|_)(API_?(KEY|SECRET)|(ACCESS|AUTH|API|BEARER|SESSION|SECURITY|REFRESH|HF|GITHUB|GH)_TOKEN"
    r"|ACCESS_KEY(_ID)?|CLIENT_SECRET|CREDENTIALS|(DB|DATABASE|POSTGRES|MYSQL|REDIS)_(PASSWORD|PASS|PWD))(_|$)"
    r"|^PG(PASSWORD|PASSFILE|SSL\w+|GSS\w+|CONNECT_TIMEOUT|APPNAME)$|^KRB5",
    re.IGNORECASE,
)
_COMPUTATION = re.compile("SALT|PEPPER|HASH|HMAC|SEED|CRYPT", re.IGNORECASE)
_TRANSPORT = re.compile(
    r"(^|_)PROXY$|_CA_(BUNDLE|CERTS)$|^SSL_CERT_|^SSLKEYLOGFILE$|^NETRC$|^REQUEST_METHOD$|^OPENSSL_",
    re.IGNORECASE,
)
# Of all that a well-known client reads, these choose who answers, or how.
_DESTINATION = re.compile(
    "URL|ENDPOINT$|REGION|LOCATION|PROFILE|API_(BASE|VERSION|TYPE)|RESOURCE|MODEL|DEPLOYMENT|CUSTOM_HEADERS"
)
_CREDENTIAL_FILES = re.compile(
    r"[/\\]([._]netrc|\.pgpass|\.boto|boto\.cfg|application_default_credentials\.json|huggingface[/\\]token)$"
    r"|[/\\](\.aws|\.postgresql|\.config[/\\]anthropic)([/\\]|$)"
)
_PLATFORM_FILES = re.compile(
    r"/etc(/(ssl|pki|ca-certificates|krb5|gss)\b.*|/[\w-]+[-_](release|version))?$"
    r"|/usr/lib/(ssl|os-release)"
)
_FILE_VARIABLES = """NETRC PGPASSFILE SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
    AWS_CA_BUNDLE AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AWS_CREDENTIAL_FILE AWS_WEB_IDENTITY_TOKEN_FILE
    BOTO_CONFIG AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE GOOGLE_APPLICATION_CREDENTIALS""".split()  # noqa: SIM905

_REQUEST = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|HEAD) /")
_SENT = re.compile(
    rb"^(?:authorization|[\w-]*(?:api-?key|subscription-key|access-key|auth-key|-token|-secret))"
    rb": *(?:\w+ )?(\S+)"
    rb"|[?&](?:api_?key|access_token|appid)=([^&\s]+)",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_HEAD = 16_384
_MAX_KEY_FILE = 8192


def as_clients_read(kind: str, name: str, caller: FrameType | None) -> tuple[str, str] | None:
    """What a read counts as. Of a well-known client's own reads, only the choice of service does."""
    if kind in (probes.ENV, probes.ENV_NAMES):
        is_incidental = not _DESTINATION.search(name) or bool(_CREDENTIAL.search(name))
    else:
        is_incidental = kind in probes.PATH_KINDS and _is_access_file(name)
    client = _client_behind(caller) if is_incidental else None
    if client is None:
        return kind, name
    return (file_probes.AWS_PROFILE, "the AWS profile") if "boto" in client else None


def _client_behind(caller: FrameType | None) -> str | None:
    for frame in callers.outward(caller):
        if callers.is_users(frame.f_code.co_filename):
            break
        if (package := callers.package_of(frame)) in _CLIENTS:
            return package
    return None


def is_credential(kind: str, name: str, sent: Container[str]) -> bool:
    """For a step that has called a service, and has sent these secrets to it."""
    if kind == probes.ENV:
        if _COMPUTATION.search(name):
            return False
        return (
            bool(_CREDENTIAL.search(name) or _TRANSPORT.search(name))
            or os.environ.get(name, "").strip() in sent
        )
    if kind not in probes.PATH_KINDS:
        return False
    return _is_access_file(name) or (kind == probes.FILE and bool(sent) and _short_text(name) in sent)


def secrets_in(request: bytes | bytearray | memoryview) -> Iterator[str]:
    """The keys and passwords with which an HTTP request signs in."""
    if not _REQUEST.match(request):
        return
    from urllib.parse import unquote

    head = bytes(request[:_MAX_HEAD]).partition(b"\r\n\r\n")[0]
    for header, parameter in _SENT.findall(head):
        yield header.decode("latin-1") or unquote(parameter.decode("latin-1"))
        if b"Basic " + header in head:
            try:
                user, _, password = base64.b64decode(header).decode("utf-8", "replace").partition(":")
            except binascii.Error:
                continue
            yield from filter(None, (user, password))


def _is_access_file(name: str) -> bool:
    path = os.path.abspath(name)
    if _CREDENTIAL_FILES.search(path) or _PLATFORM_FILES.match(path):
        return True
    return any(path == os.path.abspath(value) for value in map(os.environ.get, _FILE_VARIABLES) if value)


def _short_text(path: str) -> str:
    return head_of(path, _MAX_KEY_FILE).decode("latin-1").strip()
