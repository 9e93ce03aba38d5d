"""The chat's routes. They keep no state, so any number of processes can serve them."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import FileResponse, JSONResponse
from sse_starlette import EventSourceResponse

from examples.crew.support import teach_procedures
from workmem_dist import Conflict, Crew, InvalidValue, Memory, NotFound, Task, Unavailable, WorkmemError, connect

from .agent import STEP, open_ticket

# A message is one item of output, which has room for 1,000 characters of any script.
Text = Annotated[str, Body(embed=True, max_length=1000, pattern=r"\S")]
CODES = {InvalidValue: 400, NotFound: 404, Conflict: 409, Unavailable: 503}


def _ticket(request: Request, id: str) -> Task:
    memory: Memory = request.state.memory
    return memory.task(id)


Ticket = Annotated[Task, Depends(_ticket)]


def app_for(crew: Crew, url: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Memory]]:
        async with connect(url) as memory, asyncio.TaskGroup() as group:
            await teach_procedures(memory)
            worker = group.create_task(crew.work(memory, grace=2))  # A reply that takes longer is written anew.
            yield {"memory": memory}
            worker.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.exception_handler(WorkmemError)
    async def refuse(request: Request, error: WorkmemError) -> JSONResponse:
        code = CODES.get(type(error), 500)
        return JSONResponse({"error": str(error) if code < 500 else "try again later"}, code)

    @app.get("/")
    async def page() -> FileResponse:
        return FileResponse(Path(__file__).with_name("page.html"))

    @app.put("/tickets/{id}", status_code=202)
    async def start(request: Request, id: str, customer: Text, text: Text) -> None:
        await open_ticket(request.state.memory, id, customer, text)

    @app.post("/tickets/{id}/messages", status_code=202)
    async def send(ticket: Ticket, text: Text) -> None:
        await ticket.send("message", text, step=STEP)

    @app.post("/tickets/{id}/approval")
    async def approve(ticket: Ticket, question: Text, approved: Annotated[bool, Body()]) -> None:
        await ticket.answer(STEP, approved, question=question)

    @app.get("/tickets/{id}/output")
    async def output(ticket: Ticket, last_event_id: Annotated[str | None, Header()] = None) -> EventSourceResponse:
        await anext(ticket.output(last_event_id, follow=False), None)  # Raises while a status code can still be sent.

        async def events() -> AsyncIterator[dict[str, str]]:
            async for item in ticket.output(after=last_event_id):
                yield {"id": item.id, "data": json.dumps({**item.data, "attempt": item.attempt})}
            yield {"event": "end", "data": (await ticket.summary()).status}

        return EventSourceResponse(events())

    return app
