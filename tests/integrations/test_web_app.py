"""The how-to's app under uvicorn, with a crew in this process."""

import asyncio
import json
import os
import socket
import subprocess
import sys

import httpx
import pytest
from support import ROOT, examples, running

from workmem_dist import Crew

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client(real_url, namespace, tmp_path):
    (tmp_path / "web.py").write_text("".join(examples(ROOT / "docs/web-app.md")), encoding="utf-8")
    environment = os.environ | {"WORKMEM_URL": real_url, "WORKMEM_NAMESPACE": namespace}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "web:app", "--fd", str(listener.fileno())]
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as server:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            try:
                async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=60) as client:
                    yield client
            finally:
                server.kill()


async def test_a_task_is_submitted_once_and_its_progress_streams_and_resumes(client, memory):
    crew, gate = Crew(), asyncio.Event()
    crew.agent("researcher")(lambda claim: "the moon")

    @crew.agent("writer")
    async def write(claim):
        await gate.wait()
        return f"It is\n{(await claim.inputs())['research']}"

    for topic, code in (("tides", 202), ("tides", 202), ("winds", 409)):
        assert (await client.put("/reports/r1", json={"topic": topic})).status_code == code
    async with running(crew.work(memory)):
        async with client.stream("GET", "/reports/r1/progress") as stream:
            async for line in stream.aiter_lines():
                if line.startswith("id: "):
                    last = line.removeprefix("id: ")
                if line == 'data: {"type":"step.started","step":"write"}':
                    break
        gate.set()
        rest = await client.get("/reports/r1/progress", headers={"Last-Event-ID": last})
    assert [json.loads(line[6:]) for line in rest.text.splitlines() if line.startswith("data: ")] == [
        {"type": "step.succeeded", "step": "write"},
        {"type": "task.succeeded", "step": None},
        {"status": "succeeded", "report": "It is\nthe moon"},
    ]
    assert (await client.get("/reports/ghost/progress")).status_code == 404
    assert (await client.get("/reports/r1/progress", headers={"Last-Event-ID": "x"})).status_code == 400
