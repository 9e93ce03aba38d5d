"""Keeps stored text from passing for a heading, another entry or a chat template's control token."""

import re

_CONTROL_TOKEN = re.compile(r"<(?=\|\w{1,40}\|>)")
_HEADING = re.compile(r"^(?=[ \t]*#+\s)", re.MULTILINE)


def quoted(text: str) -> str:
    """For text that follows a label: each further line starts with `>`, or with the `|` of a table row."""
    first, *rest = _defused(text).splitlines() or [""]
    return "\n".join([first, *(line if line.startswith("|") else f"> {line}" if line else ">" for line in rest)])


def as_content(text: str) -> str:
    """For a message of its own, whose role already says who speaks."""
    return _HEADING.sub("> ", "\n".join(_defused(text).splitlines()))


def as_arguments(encoded: str) -> str:
    """For a tool call's JSON, in which the backslash has to be escaped itself."""
    return _CONTROL_TOKEN.sub(r"<\\\\", encoded)


def verbatim(text: str, *, labelled: bool = False) -> str:
    """For protected text, which may not change: a fence that it cannot close, unless it is one harmless line."""
    if text.splitlines() in ([], [text]) and (labelled or not text.lstrip().startswith(("#", "```"))):
        return text
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return "\n" * labelled + f"{fence}\n{text}\n{fence}"


def _defused(text: str) -> str:
    return _CONTROL_TOKEN.sub(r"<\\", text)
