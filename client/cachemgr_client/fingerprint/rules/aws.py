"""boto3's clients count by service, region and endpoint."""

import sys
from collections.abc import Iterator
from typing import Any

from .credentials import address
from .rule import Reduction, Rule, fields, stays

_PACKAGES = ("botocore", "aiobotocore", "boto3", "s3transfer")
# A worker on the same kind of host gets these for itself, and renews them.
_FROM_THE_HOST = ("iam-role", "container-role")


def _handlers(events: Any) -> Iterator[tuple[str, object]]:
    """The user's own, which can rewrite a request or its answer."""
    pending = [("", getattr(events, "_emitter", events)._handlers._root)]
    while pending:
        event, node = pending.pop()
        pending += [(f"{event}.{name}", child) for name, child in node["children"].items()]
        for group in node["values"] or ():
            for handler in group:
                module = getattr(getattr(handler, "func", handler), "__module__", None)
                if str(module).partition(".")[0] not in _PACKAGES:
                    yield event, handler


def _meta(meta: Any) -> object:
    service = meta.service_model
    place = service.service_name, service.api_version, meta.region_name, address(meta.endpoint_url)
    return place, list(_handlers(meta.events))


def _send_client(client: Any) -> Reduction:
    meta, credentials = client.meta, client._request_signer._credentials
    if any(_handlers(meta.events)) or type(client).__module__ != "botocore.client":
        raise TypeError("it is a boto3 client with handlers of its own")
    arguments = {
        "service_name": meta.service_model.service_name,
        "api_version": meta.service_model.api_version,
        "region_name": meta.region_name,
        "endpoint_url": client._ruleset_resolver._builtins.get("SDK::Endpoint"),
        "verify": client._endpoint.http_session._verify,
        "config": meta.config,
    }
    return _new_client, ("boto3" in sys.modules, arguments | _keys(credentials))


def _keys(credentials: Any) -> dict[str, Any]:
    if credentials is None or credentials.method in _FROM_THE_HOST:
        return {}
    if hasattr(credentials, "refresh_needed"):
        raise TypeError("its AWS credentials expire, and only this process can renew them")
    return {
        "aws_access_key_id": credentials.access_key,
        "aws_secret_access_key": credentials.secret_key,
        "aws_session_token": credentials.token,
    }


def _new_client(with_boto3: bool, arguments: dict[str, Any]) -> object:
    if with_boto3:  # it adds methods, such as `download_file`
        return __import__("boto3").Session().client(**arguments)
    return __import__("botocore.session").session.Session().create_client(**arguments)


def _session(session: Any) -> object:
    chosen = session.instance_variables().get("profile"), session.get_config_variable("region")
    return chosen, list(_handlers(session.get_component("event_emitter")))


def _resource(resource: Any) -> object:
    identifiers = [getattr(resource, name) for name in resource.meta.identifiers]
    return type(resource).__name__, identifiers, resource.meta.client


RULES = {
    "botocore.client.BaseClient": Rule(fields("meta"), _send_client, connects=True),
    "botocore.client.ClientMeta": Rule(_meta, stays),
    "botocore.paginate.Paginator": Rule(fields("_method"), stays),
    "botocore.session.Session": Rule(_session, stays),
    "boto3.session.Session": Rule(fields("_session"), stays),
    "boto3.resources.base.ServiceResource": Rule(_resource, stays),
    "boto3.resources.base.ResourceMeta": Rule(fields("client"), stays),
}
