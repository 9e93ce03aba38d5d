"""What only Pydantic AI does. The shared behaviour is in test_adapters.py."""

from pydantic_ai import Agent, ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from workmem_dist import testing
from workmem_dist.integrations.pydantic_ai import run_step


def test_a_tool_that_runs_beside_the_output_is_noted():
    def ship() -> str:
        return "parcel 4217 is on its way"

    def reply(_history, offer):
        return ModelResponse([ToolCallPart("ship"), ToolCallPart(offer.output_tools[0].name, {"response": 4217})])

    async def handler(claim):
        return await run_step(Agent(FunctionModel(reply), tools=[ship], output_type=int), claim)

    run = testing.run_agent(handler)
    assert (run.result, [note.text for note in run.notes]) == (4217, ["parcel 4217 is on its way"])
