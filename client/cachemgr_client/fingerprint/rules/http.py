"""Clients of web services count by where they send and what they add to a request."""

import copy
import sys
from typing import Any

from ..attributes import added_attributes, package_of
from .credentials import address, chosen_cookies, is_secret, public
from .rule import Reduction, Rule, afresh, fields, nothing, stays

_NEGOTIATED = ("accept-encoding", "connection")  # the first follows what happens to be installed
_API_SETTINGS = fields(
    "_client", "_strict_response_validation", "_middleware", "_azure_deployment", "region", "project_id"
)


def _api_client(client: Any) -> object:
    query, headers = client._custom_query.items(), client._custom_headers.items()
    sent = address(client.base_url), public("query", query), public("header", headers)
    return sent, _API_SETTINGS(client), _patches(client)


def default_client() -> object:
    """What counts of the client behind `openai.chat` and the like. None if nothing is set."""
    given = default_client_settings()
    url = given.get("base_url")
    query, headers = (given.get(name, {}).items() for name in ("default_query", "default_headers"))
    sent = (url and address(url), public("query", query), public("header", headers))
    return sent if any(sent) else None


def default_client_settings() -> dict[str, Any]:
    names = ("api_key", "organization", "project", "base_url", "default_query", "default_headers")
    module = getattr(sys.modules.get("openai"), "__dict__", {})
    return {name: module[name] for name in names if module.get(name) is not None}


def _api_resource(resource: Any) -> object:
    return resource._client, _patches(resource)


def _patches(owner: object) -> list[object]:
    """What was set on the resources below it, as in `client.chat.completions.create = wrapper`."""
    found: list[object] = []
    for name, resource in sorted(vars(owner).copy().items()):
        if ".resources." in type(resource).__module__ and type(resource).__mro__[1].__name__.endswith(
            "Resource"
        ):
            added = added_attributes(resource, frozenset({package_of(type(resource))}), private=False)
            if inner := [*added.items(), *_patches(resource)]:
                found.append((name, inner))
    return found


def _httpx_client(client: Any) -> object:
    headers = [pair for pair in public("header", client.headers.multi_items()) if pair[0] not in _NEGOTIATED]
    # Plain mounts are proxies, mostly those of the environment.
    mounts = [(key.pattern, to) for key, to in client._mounts.items() if to and not hasattr(to, "_pool")]
    return (
        (address(client.base_url), public("query", client.params.multi_items()), headers),
        [(cookie.name, cookie.value) for cookie in chosen_cookies(client.cookies.jar)],
        (client.follow_redirects, client._default_encoding, client.event_hooks, client._transport, mounts),
    )


def _httpx_transport(transport: Any) -> object:
    return transport._pool._uds


def _aiohttp_session(session: Any) -> object:
    headers = [(str(name), value) for name, value in public("header", session.headers.items())]
    return address(session._base_url), headers, fields("_raise_for_status", "_middlewares")(session)


def _urllib3_pools(pools: Any) -> object:
    return fields("scheme", "host", "port")(pools), public("header", pools.headers.items())


def _urllib3_manager(manager: Any) -> Reduction:
    emptied = copy.copy(manager)
    emptied.pools = type(manager.pools)(manager.pools._maxsize)
    return afresh()(emptied)


def anonymous_session(state: dict[str, Any]) -> dict[str, Any]:
    """The pickled state of a `requests.Session`, as it would be had it never been given a credential."""
    requests = sys.modules["requests"]
    jar = requests.cookies.RequestsCookieJar()
    for cookie in chosen_cookies(state["cookies"]):
        jar.set_cookie(cookie)
    state = state | {"auth": None, "cert": None, "cookies": jar}
    for name, place in (("headers", "header"), ("params", "query")):
        given = state[name]
        if hasattr(given, "items") and any(is_secret(place, *pair) for pair in given.items()):
            state[name] = type(given)(public(place, given.items()))
    return state


def _tls_context(context: Any) -> Reduction:
    settings = fields("check_hostname", "verify_mode", "verify_flags", "minimum_version", "maximum_version")
    # truststore's context wraps a plain one, and asks the system about each certificate.
    authorities = getattr(context, "_ctx", context).get_ca_certs(binary_form=True)
    return _new_tls_context, (type(context), context.protocol, settings(context), b"".join(authorities))


def _new_tls_context(cls: Any, protocol: int, settings: list[tuple[str, Any]], authorities: bytes) -> object:
    context = cls(protocol)
    for name, value in settings:
        setattr(context, name, value)
    if authorities:
        context.load_verify_locations(cadata=authorities)
    else:  # a folder of certificates is read only on demand
        context.load_default_certs()
    return context


RULES = {
    "requests.sessions.Session": Rule(state=anonymous_session, connects=True),
    "aiohttp.client.ClientSession": Rule(_aiohttp_session, stays, connects=True),
    "urllib3.poolmanager.PoolManager": Rule(_urllib3_pools, _urllib3_manager, connects=True),
    "urllib3.connectionpool.HTTPConnectionPool": Rule(_urllib3_pools, stays, connects=True),
    "ssl.SSLContext": Rule(nothing, _tls_context),
}
for _package in ("openai", "anthropic"):
    RULES[f"{_package}._base_client.BaseClient"] = Rule(_api_client, afresh(), connects=True)
    for _class in ("SyncAPIResource", "AsyncAPIResource"):
        RULES[f"{_package}._resource.{_class}"] = Rule(_api_resource)
for _package, _core in (("httpx", "httpcore"), ("httpx2", "httpcore2")):
    RULES[f"{_package}._client.BaseClient"] = Rule(_httpx_client, connects=True)
    for _async in ("", "Async"):
        RULES[f"{_package}.{_async}HTTPTransport"] = Rule(_httpx_transport, connects=True)
        RULES[f"{_core}.{_async}ConnectionPool"] = Rule(
            fields("_uds"), afresh(_connections=list, _requests=list), connects=True
        )
