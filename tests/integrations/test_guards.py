"""An agent's own guards see what reaches the model, or the step fails."""

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    function_tool,
    handoff,
    input_guardrail,
    set_tracing_disabled,
)
from agents.extensions.handoff_filters import remove_all_tools
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.capabilities import ProcessHistory
from scripted_model import Call

from workmem_dist import testing
from workmem_dist.integrations import openai_agents, pydantic_ai

pytestmark = pytest.mark.usefixtures("local_model")
set_tracing_disabled(True)
MAIL = "ann@example.com"


def customers(count: int) -> str:
    """List customers."""
    return f"customer {MAIL}\n" * count


def run(adapter, agent, **options):
    async def handler(claim):
        return await adapter.run_step(agent, claim)

    return testing.run_agent(handler, **options)


def test_a_history_processor_holds_across_a_fresh_start(model):
    def redact(history):
        for part in (part for message in history for part in message.parts):
            if isinstance(getattr(part, "content", None), str):
                part.content = part.content.replace(MAIL, "[hidden]")
        return history

    agent = PydanticAgent("openai:gpt-4.1-mini", tools=[customers], capabilities=[ProcessHistory(redact)])
    model.says(Call("customers", {"count": 1}), Call("customers", {"count": 2000}), "Done")
    run(pydantic_ai, agent, facts={"from": MAIL})
    assert [len(prompt.results) for prompt in model.prompts] == [0, 1, 0]
    assert all("[hidden]" in prompt.text and MAIL not in prompt.text for prompt in model.prompts)


@pytest.mark.parametrize(("facts", "calls"), [({"from": MAIL}, 0), ({}, 1)])
def test_an_input_guardrail_checks_every_context(model, facts, calls):
    @input_guardrail(run_in_parallel=False)
    def no_mail(_context, _agent, given):
        return GuardrailFunctionOutput(None, tripwire_triggered=MAIL in str(given))

    agent = Agent(name="Desk", model="gpt-4.1-mini", tools=[function_tool(customers)], input_guardrails=[no_mail])
    model.says(Call("customers", {"count": 2000}))
    with pytest.raises(InputGuardrailTripwireTriggered):
        run(openai_agents, agent, facts=facts)
    assert len(model.prompts) == calls


def test_what_a_handoff_filter_takes_out_is_neither_sent_nor_noted(model):
    outsider = handoff(Agent(name="Outsider", model="gpt-4.1-mini"), input_filter=remove_all_tools)
    agent = Agent(name="Desk", model="gpt-4.1-mini", tools=[function_tool(customers)], handoffs=[outsider])
    model.says(Call("customers", {"count": 1}), Call("transfer_to_outsider", {}), "Done")
    assert run(openai_agents, agent).notes == []
    assert [MAIL in prompt.text for prompt in model.prompts] == [False, True, False]
