"""Values typed on a command line: JSON if they parse, else text."""

from typing import Annotated, Any

from typer import Option

from workmem_dist.cli.terminal import say
from workmem_dist.model.values import read_typed

AsText = Annotated[bool, Option("--text", help="Take the value as text, even if it reads as JSON.")]
VALUE_HELP = "JSON if it parses, else text. Put -- before a value that starts with a dash."


def read_value(typed: str, as_text: bool) -> Any:
    value = typed if as_text else read_typed(typed)
    if value is typed and not as_text and typed.lstrip().startswith(("{", "[")):  # most likely a shell ate the quotes
        say("warning: taking the value as text, since it is not valid JSON")
    return value
