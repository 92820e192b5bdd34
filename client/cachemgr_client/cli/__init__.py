"""The `cachemgr` command. Each module registers its commands, and imports what is slow inside them."""

import importlib
import io
import sys

_COMMAND_MODULES = (
    "demo",
    "jobs",
    "check",
    "runs",
    "upkeep",
    "savings",
    "serve",
    "estimate",
    "history",
    "cluster",
)


def main() -> None:
    import typer

    from cachemgr.errors import CacheError
    from cachemgr_client.cli.output import tell

    app = typer.Typer(
        help="Run Python jobs over files, and pay only for what changed.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback(invoke_without_command=True)
    def start(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
        if version:
            from importlib import metadata

            print(f"cachemgr {metadata.version('cachemgr')}")
            raise typer.Exit

    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in _COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{name}").register(app)
    try:
        app(prog_name="cachemgr")
    except CacheError as error:
        tell("\n".join([f"cachemgr: {error}", *getattr(error, "__notes__", ())]))
        sys.exit(1)
