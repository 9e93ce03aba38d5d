"""What a thread's images and failed calls cost."""

import json

import pytest
from driving import claimed
from scripted_formats import FORMATS
from sending import Sender

from workmem_dist import Retry, Step

pytestmark = pytest.mark.anyio

DATA = "iVBORw0KGgo" + "AbC9" * 50_000
IMAGES = {
    "openai": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
    "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"},
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
    "gemini": {"inlineData": {"mimeType": "image/png", "data": DATA}},
}


class Status(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


@pytest.mark.parametrize("format", FORMATS)
async def test_every_image_reaches_the_model_also_across_a_fresh_start_and_a_retry(memory, format):
    await memory.create_task("Read the chart", [Step("look")])
    model = Sender(format, lambda number: ("looking", [("shot", {})]))
    for turns in 2, 5:
        claim = await claimed(memory)
        thread = claim.thread(format, budget=4500)
        for _ in range(turns):
            await thread.turn(model)
            await thread.run_tools({"shot": lambda: ["The chart", IMAGES[format]]})
        await claim.release()
    assert [json.dumps(request).count(DATA) for request in model.requests] == [0, 1, 2, 1, 2]


@pytest.mark.parametrize(
    ("error", "is_free"), [(Status(429), True), (Retry(after=0), True), (Status(504), False), (TimeoutError(), False)]
)
async def test_only_a_call_that_was_turned_away_is_free(memory, error, is_free):
    task = await memory.create_task("Goal", [Step("a")])

    def send(messages):
        raise error

    with pytest.raises(type(error)):
        await (await claimed(memory)).thread("openai", budget=1000).turn(send)
    assert ((await task.snapshot()).spent == 0) == is_free


async def test_a_call_that_is_cut_off_is_not_free_for_following_a_refusal(memory):
    task = await memory.create_task("Goal", [Step("a")])

    def send(messages):
        try:
            raise Status(429)
        except Status:
            raise ConnectionError("the second provider was cut off")  # noqa: B904

    with pytest.raises(ConnectionError):
        await (await claimed(memory)).thread("openai", budget=1000).turn(send)
    assert (await task.snapshot()).spent > 0


async def test_the_model_is_told_of_images_that_a_fresh_start_has_no_room_for(memory):
    await memory.create_task("Read the charts", [Step("look")])
    model = Sender("openai", lambda number: ("looking", [("shot", {})] * 3))
    thread = (await claimed(memory)).thread("openai", budget=4500)
    await thread.turn(model)
    await thread.run_tools({"shot": lambda: IMAGES["openai"]})
    await thread.turn(model)
    request = json.dumps(model.requests[1])
    assert request.count(DATA) == 1 and "Only the first 1 of the 3 newest images" in request
