"""A `send` for threads, which also checks that each reply comes back as it was given."""

from scripted_formats import FORMATS, bare, seal
from scripted_model import Model

SAID = {
    "openai": lambda response: [response["choices"][0]["message"]],
    "responses": lambda response: response["output"],
    "anthropic": lambda response: [{"role": "assistant", "content": response["content"]}],
    "gemini": lambda response: [response["candidates"][0]["content"]],
}


class Sender:
    """Calls the scripted model in process. `script(number)` gives the text and the calls of each reply."""

    def __init__(self, format, script):
        self.format, self.script, self.requests, self._model, self._replies = format, script, [], Model(), {}

    async def __call__(self, messages):
        text, calls = self.script(len(self.requests))
        self._model.says([text, *calls])
        provider = {"openai": "deepseek", "responses": "openai"}.get(self.format, self.format)  # All of these reason.
        response = self._model.reply_to({"model": "any", FORMATS[self.format].history: messages}, provider)
        self.requests.append(messages := bare(messages))
        self._check_replies_are_unchanged(messages)
        self._replies[seal(messages)] = bare(SAID[self.format](response))
        return response

    def _check_replies_are_unchanged(self, messages):
        place = 1
        while place < len(messages):
            if said := self._replies.get(seal(messages[:place])):
                assert messages[place : place + len(said)] == said
            else:
                assert messages[place].get("role") not in ("assistant", "model"), "a reply follows another prefix"
            place += len(said) if said else 1
        assert messages[-1].get("role") in ("user", "tool") or messages[-1].get("type") == "function_call_output"
