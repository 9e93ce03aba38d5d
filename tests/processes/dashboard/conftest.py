"""A `workmem dashboard` process on a real server, and a page of it in headless Chromium."""

import asyncio
import shutil
import sys
from contextlib import AsyncExitStack
from typing import NamedTuple

import httpx
import pytest
from playwright.async_api import async_playwright, expect
from support import require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
expect.set_options(timeout=30_000)


class Served(NamedTuple):
    process: asyncio.subprocess.Process
    printed: str
    client: httpx.AsyncClient  # without the token

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.printed.partition('?token=')[2]}"}


@pytest.fixture
async def serve(real_url, namespace, monkeypatch):
    monkeypatch.delenv("WORKMEM_DASHBOARD_TOKEN", raising=False)

    async def stop(process):
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def start(*options):
        command = ["-m", "workmem_dist.cli", "dashboard", "--port", "0", "--url", real_url, "--namespace", namespace]
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(sys.executable, *command, *options, **pipes)
        stack.push_async_callback(stop, process)
        printed = (await process.stdout.readline()).decode().strip()
        assert printed, await process.stderr.read()
        client = httpx.AsyncClient(base_url=printed.partition("?")[0], trust_env=False, timeout=30)
        return Served(process, printed, await stack.enter_async_context(client))

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture
async def page():
    """Fails the test on any script error, alert, policy violation or request to another host."""
    program = require(shutil.which("chromium") or shutil.which("google-chrome"), "chromium on PATH")
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        page = await browser.new_page(viewport={"width": 1400, "height": 900})
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
        await browser.close()
    assert faults == []
