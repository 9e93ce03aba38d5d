"""A conversation whose model calls and tool results are memos, so that a later attempt rebuilds it exactly."""

import asyncio
import copy
import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypedDict

from workmem_dist.context.paging import page_of
from workmem_dist.context.tokens import Counter, Tokenizer
from workmem_dist.errors import (
    Conflict,
    EffectUnknown,
    InvalidValue,
    LeaseLost,
    PermanentError,
    Retry,
    Unavailable,
    causes,
)
from workmem_dist.model.names import check_count, check_text
from workmem_dist.model.records import Call, Context, Reply
from workmem_dist.model.shape import one_line
from workmem_dist.model.values import as_text, clean_text, decode, encode
from workmem_dist.retrieval.tools import TOOL_SCHEMAS
from workmem_dist.runtime.concurrency import call_any
from workmem_dist.store.schema.rows import NoteRow
from workmem_dist.threads import anthropic, gemini, images, openai, responses
from workmem_dist.threads.forms import Form, Json, Result, Said
from workmem_dist.threads.fresh_start import GO_ON, MOST_OPENING, opening_context
from workmem_dist.threads.refusals import was_refused
from workmem_dist.transaction.transaction import Transaction

FORMS: dict[str, Form] = {
    "openai": openai.Chat(),
    "responses": responses.Responses(),
    "anthropic": anthropic.Messages(),
    "gemini": gemini.Contents(),
}
LEAST_BUDGET = 500
RESULT = 0.3  # The share of the budget for one tool's result.
MOST_IMAGES = 0.5  # the share for the images of one result
# These speak to the worker, not to the model.
_SIGNALS = (Retry, PermanentError, EffectUnknown, LeaseLost, Conflict, Unavailable)
_MEMORY_TOOLS = {schema["function"]["name"] for schema in TOOL_SCHEMAS}


class Host(Protocol):
    """What a thread uses of a Claim."""

    async def context(self, budget: int, *, closing: str) -> Context: ...

    async def note(self, text: str, *, kind: str, name: str | None = None, args: Any = None) -> str: ...

    async def call_tool(self, name: str, args: Mapping[str, Any] | str) -> str: ...


class _Turn(TypedDict):
    """`said` is what the user's side added before the call. If `afresh`, the request held nothing else."""

    afresh: bool
    said: str
    constraints: list[str]
    images: list[Json]
    response: Json


class Thread:
    """A conversation in a provider's own form. A finished model call or tool is never repeated by a retry."""

    def __init__(self, host: Host, transaction: Transaction, tokenizer: Tokenizer, format: str, budget: int) -> None:
        if not isinstance(format, str) or format not in FORMS:
            raise InvalidValue(f"format must be one of {', '.join(FORMS)}, not {format!r:.60}")
        self._host, self._transaction, self._tokenizer = host, transaction, tokenizer
        self._format, self._form = format, FORMS[format]
        self._budget = check_count(budget, "budget", LEAST_BUDGET)
        self._name = f"thread {transaction.journal.name_thread()} {format}"
        self._messages: list[Json] = []
        self._sizes: list[int] = []
        self._newest = 0  # where the newest turn starts in the messages
        self._constraints: set[str] = set()
        self._calls: Sequence[Call] = ()
        self._unseen: list[Json] = []  # images that the model is yet to see
        self._turns = 0
        self._model_spoke_last = self._is_busy = False

    def tools(self) -> list[dict[str, Any]]:
        """The schemas of the memory's tools, in this thread's format."""
        return self._form.tools([copy.deepcopy(schema["function"]) for schema in TOOL_SCHEMAS])

    async def add(self, text: str) -> None:
        """Adds a user message."""
        if not check_text(text, "a message").strip():
            raise InvalidValue("a message needs some text")
        self._check_turn_is_over("add")
        # What follows is named after the message, so that no reply to another message is replayed.
        self._name = f"thread {hashlib.sha256(encode([self._name, self._turns, text]).encode()).hexdigest()[:32]}"
        await self._memo("add", partial(self._note_message, text))
        self._messages.append(self._form.user(text))
        self._model_spoke_last = False

    async def turn(self, send: Callable[[list[Any]], Any]) -> Reply:
        """One model call. `send(messages)` returns the provider's response, as the SDK's object or as a dict."""
        if not callable(send):
            raise InvalidValue("turn needs a function that sends a list of messages")
        self._check_turn_is_over("turn")
        self._is_busy = True
        try:
            turn: _Turn = await self._memo(str(self._turns), partial(self._call_model, send))
        finally:
            self._is_busy = False
        if turn["afresh"]:
            self._messages, self._sizes = [], []
        self._messages += [self._form.user(turn["said"], turn["images"])] if turn["said"] else []
        self._unseen = []
        self._newest, said = len(self._messages), self._said(turn["response"])
        self._messages += copy.deepcopy(said.messages)
        self._constraints.update(turn["constraints"])
        self._turns, self._calls, self._model_spoke_last = self._turns + 1, copy.deepcopy(said.calls), True
        return Reply(said.text, said.calls, turn["response"])

    async def run_tools(self, tools: Mapping[str, Callable[..., Any]] | None = None) -> None:
        """Runs the last reply's calls side by side, as `tools[name](**args)` or as the memory's own tools."""
        if not self._calls:
            return
        calls = {f"{self._turns} call {place}": call for place, call in enumerate(self._calls)}
        self._transaction.check_open()
        await self._transaction.memos.replay([f"{self._name} {name}" for name in calls])
        runs = [partial(self._memo, name, partial(self._call_tool, call, tools or {})) for name, call in calls.items()]
        # All of them end first, so that no finished result is lost to another call's error.
        outcomes = await asyncio.gather(*map(_caught, runs))
        if errors := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            raise errors[0]
        results = [Result(call, *outcome) for call, outcome in zip(self._calls, outcomes, strict=True)]
        self._messages += self._form.results(results)
        self._unseen = [image for result in results for image in result.images]
        self._calls, self._model_spoke_last = (), False

    async def _note_message(self, text: str) -> None:
        """What a user tells one step is not for the others."""
        grant = self._transaction.grant
        stored = await self._transaction.task.values.store(encode(text, "a message"), grant.credentials)
        await self._transaction.note(NoteRow("user", stored, step=grant.step, private=True))

    def _check_turn_is_over(self, method: str) -> None:
        if self._is_busy:
            raise InvalidValue(f"{method} was called during a turn: a thread takes one turn at a time")
        if self._calls:
            raise InvalidValue(f"the last reply's calls have no results: call run_tools before {method}")

    async def _memo(self, name: str, fn: Callable[[], Awaitable[Any]]) -> Any:
        self._transaction.check_open()
        return decode(await self._transaction.memos.result(f"{self._name} {name}", fn, "a turn"))

    async def _call_model(self, send: Callable[[list[Any]], Any]) -> _Turn:
        count, transaction = await self._tokenizer.counter(), self._transaction
        constraints = [text for text in await transaction.all_constraints() if text not in self._constraints]
        lines = [f"A new constraint holds from now on: {text}" for text in constraints]
        said = "\n".join(lines or [GO_ON] * self._model_spoke_last)
        self._sizes += [self._size(message, count) for message in self._messages[len(self._sizes) :]]
        size = sum(self._sizes) + _size(self._form.user(said), count) * bool(said)
        shown: list[Json] = []
        if afresh := not self._turns or size > self._budget:
            shown = self._unseen[: int(self._budget * MOST_IMAGES) // images.IMAGE_TOKENS]
            said = await self._opening(count, len(shown))
            size = self._size(self._form.user(said, shown), count)
        messages = copy.deepcopy(([] if afresh else self._messages) + [self._form.user(said, shown)] * bool(said))
        self._form.mark_for_cache(messages)
        async with transaction.journal.spend(size) as spent:
            try:
                response = _as_dict(await call_any(send, messages))
            except BaseException as error:
                # A `send` that parks, as at a limit, has yet to make its call.
                spent.actual = 0 if transaction.ended_by == "wait" or was_refused(error) else None
                raise
            reply = self._said(response)
            spent.actual = size + self._size(reply.messages, count) if reply.tokens is None else reply.tokens
        await self._host.note(reply.text, kind="assistant")
        return _Turn(afresh=afresh, said=said, constraints=constraints, images=shown, response=response)

    async def _opening(self, count: Counter, image_count: int) -> str:
        budget = self._budget - images.IMAGE_TOKENS * image_count
        closing, most = GO_ON * bool(self._turns), int(budget * MOST_OPENING)
        if image_count < len(self._unseen):
            closing = f"[Only the first {image_count} of the {len(self._unseen)} newest images fit here.]\n{closing}"
        newest = sum(self._sizes[self._newest :]) if self._turns else 0
        context = await opening_context(partial(self._host.context, closing=closing), budget, newest)
        # JSON's escapes can make the message much larger than its text.
        while (size := _size(self._form.user(context.text), count)) > budget:
            context = await self._host.context(context.tokens * most // size, closing=closing)
        return context.text

    def _said(self, response: Json) -> Said:
        try:
            return self._form.said(response)
        except (LookupError, TypeError, AttributeError) as error:
            raise InvalidValue(
                f"send returned no {self._format!r} response ({type(error).__name__}: {error}); "
                f"it has the fields {one_line(', '.join(response), 200)}"
            ) from None

    async def _call_tool(self, call: Call, tools: Mapping[str, Callable[..., Any]]) -> tuple[str, bool, list[Json]]:
        try:
            (text, shown), failed = await self._tool_result(call, tools), False
        except Exception as error:
            if any(isinstance(cause, _SIGNALS) for cause in causes(error)):
                raise
            text, failed, shown = clean_text(f"Error: {type(error).__name__}: {error}"), True, []
        ref = await self._host.note(text, kind="tool", name=one_line(call.name, 64) or "tool", args=call.args)
        room = int(self._budget * RESULT)
        page = page_of(text, 0, room - 40, await self._tokenizer.counter())
        if page.next is not None:
            text = f"{page.text}\n[More follows: call read with {encode({'ref': ref, 'offset': page.next})}]"
        return text, failed, shown

    async def _tool_result(self, call: Call, tools: Mapping[str, Callable[..., Any]]) -> tuple[str, list[Json]]:
        if call.name not in tools and call.name in _MEMORY_TOOLS:
            return await self._host.call_tool(call.name, call.args), []
        if call.name not in tools:
            raise InvalidValue(f"there is no tool {call.name!r:.60}")
        if not isinstance(call.args, dict):
            raise InvalidValue("the arguments are not a JSON object")
        rest, shown = images.split(await call_any(partial(tools[call.name], **copy.deepcopy(call.args))), self._form)
        if len(shown) * images.IMAGE_TOKENS > self._budget * MOST_IMAGES:
            raise InvalidValue(
                f"the result has {len(shown)} images, which do not fit a budget of {self._budget} tokens"
            )
        return as_text(encode(rest, f"the result of tool {call.name!r}")), shown

    def _size(self, message: Any, count: Counter) -> int:
        return _size(
            images.without_images(message, self._form, found := list[Json]()), count
        ) + images.IMAGE_TOKENS * len(found)


async def _caught(run: Callable[[], Awaitable[Any]]) -> Any:
    try:
        return await run()
    except asyncio.CancelledError:
        raise
    except BaseException as error:
        return error


def _as_dict(response: Any) -> Json:
    if hasattr(response, "model_dump"):  # The official SDKs' objects are pydantic models.
        response = response.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"sdk_http_response"})
    if not isinstance(response, Mapping):
        raise InvalidValue(f"send must return the provider's whole response, not a {type(response).__name__}")
    return dict(response)


def _size(message: Any, count: Counter) -> int:
    """Of its JSON, which is more than a provider counts."""
    return count(encode(message, "a message"))
