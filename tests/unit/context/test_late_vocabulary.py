"""A vocabulary that loads only after its deadline, as on a starved machine."""

import threading

import pytest
import tiktoken
from support import eventually

from workmem_dist import connect
from workmem_dist.context import tokens

pytestmark = pytest.mark.anyio


async def test_contexts_count_bytes_until_it_arrives(monkeypatch, namespace):
    encoding, arrived = tiktoken.get_encoding("o200k_base"), threading.Event()
    monkeypatch.setattr(tokens, "LOAD_SECONDS", 0.01)
    monkeypatch.setattr(tiktoken, "list_encoding_names", lambda: ["late"])
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: arrived.wait() and encoding)
    async with connect(f"memory://{namespace}", tokenizer="late") as memory:
        task = await memory.create_task("Reconcile the invoices of the last quarter")
        in_bytes = await task.context(1000)
        assert in_bytes.tokens >= len(in_bytes.text.encode())
        arrived.set()

        async def counts_tokens():
            return (await task.context(1000)).tokens < len(in_bytes.text.encode())

        await eventually(counts_tokens)
