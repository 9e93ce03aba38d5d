"""Pydantic models for the adapters whose frameworks are built on them: as tool arguments, and as JSON for replay."""

import base64
import importlib
import json
import sys
from copy import deepcopy
from enum import Enum
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import AnyUrl, BaseModel, Field, WithJsonSchema, create_model

from workmem_dist.integrations.bridge import MemoryTool
from workmem_dist.integrations.replay import Codec

TYPES = {"string": str, "integer": int}


def arguments_of(tool: MemoryTool) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for name, schema in tool.parameters["properties"].items():
        kind: Any = TYPES.get(str(schema.get("type"))) or Annotated[Any, WithJsonSchema(deepcopy(schema))]
        required = name in tool.parameters["required"]
        fields[name] = (
            kind if required else kind | None,
            Field(... if required else None, description=schema["description"]),
        )
    return create_model(tool.name, **fields)


def objects(*known: Any) -> Codec:
    """Keeps JSON values, bytes and Pydantic models as they are, since a provider's client needs its own types back.

    `known` are classes that cannot be imported by name. Unlike a pickle, what is stored names no function to call.
    """
    local = {_name_of(kind): kind for kind in known if isinstance(kind, type)}
    return Codec(lambda value: json.dumps(_packed(value, local)), lambda stored: _unpacked(json.loads(stored), local))


def or_text(value: Any) -> Any:
    """The value if `objects` can keep it, or else its text."""
    try:
        _packed(value, {})
    except (TypeError, ValueError, RecursionError):
        return str(value)
    return value


def _packed(value: Any, local: dict[str, type]) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) in (list, tuple):
        return [type(value).__name__, [_packed(item, local) for item in value]]
    if type(value) is dict:
        return ["dict", [_packed(item, local) for item in value.items()]]
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, AnyUrl | Path):
        return ["path" if isinstance(value, Path) else "url", str(value)]
    if not isinstance(value, BaseModel | Enum) or _class_named(name := _name_of(type(value)), local) is not type(value):
        raise TypeError(f"a {type(value).__name__} cannot be kept")
    if isinstance(value, Enum):
        return [name, _packed(value.value, local)]
    given = value.model_fields_set
    fields = {key: _packed(item, local) for key, item in BaseModel.__iter__(value) if item is not None or key in given}
    return [name, [fields, sorted(given)]]


def _unpacked(packed: Any, local: dict[str, type]) -> Any:
    if not isinstance(packed, list):
        return packed
    name, body = packed
    if container := {"list": list, "tuple": tuple, "dict": dict}.get(name):
        return container(_unpacked(item, local) for item in body)
    parsers: dict[str, Any] = {"bytes": base64.b64decode, "path": Path, "url": AnyUrl}
    if name in parsers:
        return parsers[name](body)
    kind = _class_named(name, local)
    if issubclass(kind, Enum):
        return kind(_unpacked(body, local))
    fields = {key: _unpacked(item, local) for key, item in body[0].items()}
    # Pydantic's own constructor: validators have run already, and some SDKs replace it with one that converts.
    return vars(BaseModel)["model_construct"].__func__(kind, set(body[1]), **fields)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str, local: dict[str, type]) -> Any:
    module, _, path = name.partition(":")
    # SDKs import their types late, so a new process may lack the module, but not its package.
    if module not in sys.modules and module.partition(".")[0] in sys.modules and "__" not in module:
        importlib.import_module(module)
    kind: Any = local.get(name) or reduce(
        lambda owner, part: getattr(owner, part, None), path.split("."), sys.modules.get(module)
    )
    if not (isinstance(kind, type) and issubclass(kind, BaseModel | Enum)):
        raise ValueError(f"{name} is no Pydantic model or enum that this process has imported")
    return kind
