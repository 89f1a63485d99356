"""The `gnssrx` command: loads subcommands lazily, and prints notes and errors as plain lines."""

import gc
import importlib
import logging
import os
import signal
import sys
from typing import Any

import click

from gnssrx import __version__
from gnssrx.cli.messages import NoteFormatter, rewrite_parameter_names
from gnssrx.core.errors import GnssrxError

_COMMANDS = (
    "track", "acquire", "info", "detect", "report", "position", "ingest", "filter", "caf",
    "simulate", "gap", "study", "audit", "batch", "demo",
)  # fmt: skip


class _TerminationRequest(KeyboardInterrupt):
    """SIGTERM. Code that handles Ctrl-C handles it too."""


def _raise_termination_request(*_arguments: object) -> None:
    raise _TerminationRequest


def _load_command(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"gnssrx.cli.{name}").run_command
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load_command(cmd_name) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GnssrxError as error:
            message = "\n".join([str(error), *getattr(error, "__notes__", ())])
            command = _load_command(ctx.invoked_subcommand) if ctx.invoked_subcommand else self
            raise click.ClickException(rewrite_parameter_names(message, command)) from error
        except KeyboardInterrupt as interrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(128 + (signal.SIGTERM if isinstance(interrupt, _TerminationRequest) else signal.SIGINT))
        except BrokenPipeError:
            # The reader closed the pipe. Python would raise the error again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(cause) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """A fast GNSS software receiver and toolkit for jamming and spoofing studies."""
    # The matrices are small, and idle BLAS threads spin on the cores that tracking needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    handler = logging.StreamHandler()
    handler.setFormatter(NoteFormatter(_load_command(str(context.invoked_subcommand))))
    logger = logging.getLogger("gnssrx")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)


def run() -> None:
    """The program's entry point. Imports create many objects and no garbage, so fewer collections save 0.1 s."""
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, _raise_termination_request)
    try:
        main()
    finally:
        gc.freeze()
