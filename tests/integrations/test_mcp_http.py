"""`workmem mcp --http` on loopback, through the SDK's own client."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from members import McpMember, mcp_command
from support import until

from workmem_dist import InvalidValue, Step
from workmem_dist.cli import mcp as command
from workmem_dist.cli.listening import read_token

pytestmark = pytest.mark.anyio
TOKEN = "a-secret-for-tests"


@pytest.fixture
async def serve(real_url, namespace, monkeypatch):
    monkeypatch.delenv(command.TOKEN_VARIABLE, raising=False)

    async def stop(process):
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def start(*options):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        arguments = mcp_command(real_url, namespace, "--http", "--port", "0", *options)
        process = await asyncio.create_subprocess_exec(*arguments, **pipes)
        stack.push_async_callback(stop, process)
        address = (await process.stdout.readline()).decode().strip()
        assert address, await process.stderr.read()
        return process, address

    async with AsyncExitStack() as stack:
        yield start


@asynccontextmanager
async def member_at(address, mode):
    """The mode "legacy" has a session, and "auto" takes the newest protocol, which has none."""
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(address, http_client=http), mode=mode) as client,
    ):
        yield McpMember(client)


async def status_of(address, **headers):
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.post(address, json={}, headers=headers)).status_code


async def test_the_token_admits_and_claims_stay_their_clients(memory, serve, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    process, address = await serve("--token-file", str(tmp_path / "token"))
    assert await status_of(address) == await status_of(address, Authorization=f"Bearer {TOKEN}x") == 401
    task = await memory.create_task("Goal", [Step(name, role=name, retries=0) for name in "abc"])
    async with member_at(address, "legacy") as stays, member_at(address, "auto") as sessionless:
        await stays.claim("b")
        own, _ = await sessionless.claim("c")
        assert own not in await sessionless.call("task_status")
        async with member_at(address, "legacy") as leaves:
            claim, _ = await leaves.claim("a")
            assert claim in await leaves.call("task_status")
            for other in (stays, sessionless):
                assert claim not in await other.call("task_status")
                assert "do not hold" in await other.refused("complete_step", claim=claim, result=1)
        await until(task, "step.released", "a")
        await sessionless.call("complete_step", claim=own, result=1)
        assert [step.status for step in (await task.snapshot()).steps.values()] == ["ready", "running", "succeeded"]
        process.terminate()
        await until(task, "step.released", "b")
        said = b"".join(await process.communicate()).decode()
    assert process.returncode == 0 and TOKEN not in said and "Traceback" not in said, said


async def test_a_silent_client_loses_its_steps_unless_it_is_connected(memory, serve):
    _, address = await serve("--idle", "0.5")
    assert await status_of(address, Origin="http://elsewhere.example") == 403
    task = await memory.create_task("Goal", [Step(name, role=name, retries=0) for name in "ab"])
    async with member_at(address, "legacy") as connected, member_at(address, "auto") as sessionless:
        kept, _ = await connected.claim("a")
        lost, _ = await sessionless.claim("b")
        await until(task, "step.released", "b")
        assert "do not hold" in await sessionless.refused("complete_step", claim=lost, result=1)
        await connected.call("complete_step", claim=kept, result=1)


def test_a_token_is_required_beyond_loopback(real_url, monkeypatch):
    monkeypatch.delenv(command.TOKEN_VARIABLE, raising=False)
    listener = SimpleNamespace(getsockname=lambda: ("0.0.0.0", 1))
    monkeypatch.setattr(command, "listen", lambda *_: nullcontext(listener))
    with pytest.raises(InvalidValue, match="a token is required"):
        command.mcp(http=True, host="0.0.0.0", url=real_url)


@pytest.mark.parametrize(("content", "fault"), [(None, "cannot read"), (" \n", "empty"), (f"{TOKEN} é", "only ASCII")])
def test_a_bad_token_file_is_refused_and_not_shown(tmp_path, content, fault):
    if content:
        (tmp_path / TOKEN).write_text(content, "utf-8")
    with pytest.raises(InvalidValue, match=fault) as error:
        read_token(command.TOKEN_VARIABLE, tmp_path / TOKEN)
    assert TOKEN not in str(error.value)
