"""Receipts for what a step does to the world outside."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from workmem_dist.errors import EffectUnknown, InvalidValue, PermanentError, Retry
from workmem_dist.model.values import decode, encode
from workmem_dist.store.task_store import TaskStore


class Overtaken(Exception):
    """A value that the step read has been corrected, so the effect was not begun."""


async def perform_once(
    task: TaskStore,
    credentials: Mapping[str, str],
    key: str,
    fn: Callable[[str], Any],
    idempotent: bool,
    reads: Callable[[], Any],
) -> Any:
    if not callable(fn):
        raise InvalidValue("once needs a function that takes an idempotency key")
    reply = await task.write("effect", action="start", key=key, idempotent=idempotent, reads=reads(), **credentials)
    if reply["found"] == "void":
        raise Overtaken
    if reply["found"] == "result":
        (receipt,) = await task.read(("HGET", "ledger", reply["field"]))
        return await task.value(msgspec.json.decode(receipt)["result"])
    idempotency_key = hashlib.sha256(f"{task.keys.handle}\t{reply['field']}".encode()).hexdigest()[:32]
    if reply["found"] == "unknown":
        raise EffectUnknown(
            f"effect {key!r} of step {credentials['step']!r} was begun with idempotency key {idempotency_key}, and may "
            "or may not have happened: find out, record it with resolve, then redo the step"
        )
    try:
        result = fn(idempotency_key)
        result = await result if inspect.isawaitable(result) else result
    except (Retry, PermanentError):
        await record_effect(task, "finish", key, None, credentials)
        raise
    encoded = encode(result, f"the result of effect {key!r}")
    await record_effect(task, "finish", key, encoded, {**credentials, "reads": reads()})
    return decode(encoded)


async def record_effect(task: TaskStore, action: str, key: str, encoded: str | None, who: Mapping[str, Any]) -> None:
    """With no result, records that the effect did not happen."""
    await task.write("effect", action=action, key=key, result=encoded and await task.stored(encoded), **who)
