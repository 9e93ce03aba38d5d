"""Values typed on a command line: JSON if they parse, else text."""

from typing import Annotated, Any

import msgspec
from typer import Option

from workmem_dist import InvalidValue
from workmem_dist.cli.terminal import say
from workmem_dist.model.values import MAX_DEPTH, clean_text, decode

AsText = Annotated[bool, Option("--text", help="Take the value as text, even if it reads as JSON.")]
VALUE_HELP = "JSON if it parses, else text. Put -- before a value that starts with a dash."


def read_value(typed: str, as_text: bool) -> Any:
    if as_text:
        return typed
    try:
        return decode(clean_text(typed))
    except RecursionError:
        raise InvalidValue(f"the value is nested deeper than the limit of {MAX_DEPTH}") from None
    except (msgspec.DecodeError, ValueError) as error:
        if typed.lstrip().startswith(("{", "[")):  # most likely a shell ate the quotes
            say(f"warning: taking the value as text, since {error}")
        return typed
