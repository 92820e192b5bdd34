"""`cachemgr serve`: the manager and its dashboard."""

import os
from typing import Annotated

import typer

from cachemgr_client.cli.options import Dir, MaxSize, apply_flags
from cachemgr_client.cli.output import tell
from cachemgr_estimator.units import format_size, parse_duration


def register(app: typer.Typer) -> None:
    app.command()(serve)


def _lifetime(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--session-lifetime") from None
    if not 1 <= seconds <= 400 * 86_400:
        raise typer.BadParameter("it must be from 1s to 400d", param_hint="--session-lifetime")
    return seconds


def serve(
    host: Annotated[str, typer.Option(help="Any but a loopback address needs tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8765,
    redis: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="CACHEMGR_REDIS", help="Keep the index and history in Redis."),
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(metavar="DIR", envvar="CACHEMGR_STORE", help="Where items are kept, if not in --dir."),
    ] = None,
    session_lifetime: Annotated[
        str,
        typer.Option(metavar="TIME", envvar="CACHEMGR_SESSION_LIFETIME", help="How long a sign-in lasts."),
    ] = "14d",
    max_size: MaxSize = None,
    directory: Dir = None,
) -> None:
    """Serve a cache to a team, with its dashboard.

    Tokens come from CACHEMGR_READ_TOKENS, CACHEMGR_WRITE_TOKENS and CACHEMGR_ADMIN_TOKENS, each a
    comma-separated list of secret or name:secret.
    """
    from cachemgr.embedded import open_embedded
    from cachemgr.service import server
    from cachemgr.service.app import create_app
    from cachemgr.service.tokens import Tokens

    settings = apply_flags(dir=store or directory, max_size=max_size)
    tokens, session_seconds = Tokens(os.environ), _lifetime(session_lifetime)
    with server.listen(host, port, tokens) as listener:
        if redis:
            from cachemgr.shared import open_shared

            manager = open_shared(redis, settings.dir, settings.max_size)
        else:
            manager = open_embedded(settings.dir, settings.max_size)
        app, items = create_app(manager, tokens, session_seconds), manager.stats().items
        tell(f"Serving {settings.dir} on {server.url_of(listener)}")
        access = "a token is needed" if tokens else "no tokens, so every user of this machine has full access"
        tell(f"{items:,} items, limit {format_size(settings.max_size)}; {access}")
        server.serve(app, listener)
