"""The list of commands, and the one place where a failure becomes a line and an exit code."""

import io
import sys

import typer

from workmem_dist.cli import (
    control,
    dashboard,
    dev_server,
    doctor,
    long_term,
    look,
    mcp,
    migrate,
    plans,
    serve,
    steer,
    talk,
    watch,
)
from workmem_dist.cli.terminal import describe, say, show_logs

app = typer.Typer(
    help="Working memory for crews of AI agents, on Redis.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    serve.worker,
    serve.coordinator,
    plans.run,
    plans.submit,
    look.status,
    look.workers,
    look.events,
    watch.watch,
    dashboard.dashboard,
    look.context,
    mcp.mcp,
    control.cancel,
    control.pause,
    control.resume,
    control.redo,
    control.skip,
    talk.send,
    talk.result,
    talk.output,
    steer.answer,
    steer.correct,
    steer.resolve,
    long_term.recall,
    long_term.forget,
    long_term.erase,
    long_term.export,
    long_term.import_,
    doctor.doctor,
    migrate.migrate,
    dev_server.dev_server,
):
    app.command(command.__name__.rstrip("_").replace("_", "-"))(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    show_logs()
    try:
        code = typer.main.get_command(app)(sys.argv[1:] or ["--help"], "workmem", standalone_mode=False)
    except Exception as error:
        # Usage errors are told by their shape: their class is click's or typer's own, by typer's version.
        if hasattr(error, "format_message"):
            say(f"error: {error.format_message()} (see --help)")
            sys.exit(2)
        say(f"error: {describe(error)}")
        sys.exit(1)
    sys.exit(code)
