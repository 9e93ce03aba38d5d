"""Code that follows each example from the docs, for more roles.

`typed` gives structured output, `acting` has a tool that asks and pays, `parking` one that waits in every way,
and `other` is the framework's other way of running an agent.
"""

COMMON = """
from pydantic import BaseModel

class Verdict(BaseModel):
    order: int
"""

LANGCHAIN = """
from langchain.agents.structured_output import ProviderStrategy
from langchain.chat_models import init_chat_model
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from workmem_dist.integrations.langchain import budgeted, memory_tools

typed = create_agent("openai:gpt-4.1-mini", response_format=ProviderStrategy(Verdict), middleware=[WorkingMemory()])
typed_options = other_options = {}

def with_tool(fn):
    return create_agent("openai:gpt-4.1-mini", [fn], middleware=[WorkingMemory()])

async def think(state):
    model = init_chat_model("openai:gpt-4.1-mini").bind_tools([list_orders, *memory_tools()])
    return {"messages": [await model.ainvoke(await budgeted(state["messages"]))]}

async def act(state):
    return await ToolNode([list_orders, *memory_tools()]).ainvoke(state)

graph = StateGraph(MessagesState).add_node(think).add_node("tools", act).add_edge(START, "think")
other = graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think").compile()
"""

CREWAI = """
from crewai import LLM

with_tool = lambda fn: Agent(role="Clerk", goal="Pay", backstory="", llm="gpt-4.1-mini", tools=[tool(fn)])
typed, typed_options = agent, {"response_format": Verdict}
llm = LLM(model="gpt-4.1-mini")
vars(llm)["supports_function_calling"] = lambda: False
other, other_options = Agent(role="Auditor", goal="Find", backstory="You audit.", llm=llm, tools=[list_orders]), {}
"""

OPENAI_AGENTS = """
from agents import OpenAIProvider, RunConfig

with_tool = lambda fn: agent.clone(tools=[function_tool(fn)])
typed, typed_options = agent.clone(output_type=Verdict), {}
other = Agent(name="Desk", model="gpt-4.1-mini", handoffs=[agent])
other_options = {"run_config": RunConfig(model_provider=OpenAIProvider(use_responses=False))}
"""

LLAMA_INDEX = """
from llama_index.core.agent.workflow import ReActAgent

with_tool = lambda fn: FunctionAgent(tools=[fn], llm=OpenAI("gpt-4.1-mini"))
parse = lambda messages: Verdict.model_validate_json(messages[-1].content).model_dump()
typed = FunctionAgent(llm=OpenAI("gpt-4.1-mini"), structured_output_fn=parse)
other = ReActAgent(tools=[list_orders], llm=OpenAI("gpt-4.1-mini"))
typed_options = other_options = {}
"""

PYDANTIC_AI = """
from pydantic_ai import NativeOutput

with_tool = lambda fn: Agent("openai:gpt-4.1-mini", tools=[fn])
typed, typed_options = agent, {"output_type": NativeOutput(Verdict)}
other, other_options = Agent("openai-chat:gpt-4.1-mini", system_prompt="You audit.", tools=[list_orders]), {}
"""

ROLES = """
@crew.agent("acting")
async def run_acting(claim):
    def pay(key):
        if claim.step.input == "cut off":
            raise SystemError("the line went dead")
        return "paid"

    async def refund(order: int) -> str:
        \"""Refund an order.\"""
        if order == 0:
            await claim.ask("Refund it?")
        try:
            return await claim.once("refund", pay)
        except SystemError:
            return "Try again"

    return await run_step(with_tool(refund), claim)

@crew.agent("parking")
async def run_parking(claim):
    from workmem_dist import Step

    async def search():
        return await claim.receive("found")

    async def refund(order: int) -> str:
        \"""Refund an order.\"""
        if order == 0:
            return await claim.ask(f"Attempt {claim.attempt}?", key="sure", timeout=0.01, default="unanswered")
        if order == 1:
            await claim.sleep(0.3)
            return "slept"
        if order == 2:
            return await claim.receive("paid")
        if order == 3:
            return (await claim.spawn([Step("child", role="by hand")])).results["child"]
        if order == 4:
            async with claim.limit("desk", slots=1):
                return "admitted"
        return await claim.memo("search", search, shared=True)

    return await run_step(with_tool(refund), claim)

@crew.agent("typed")
async def run_typed(claim):
    return await run_step(typed, claim, **typed_options)

@crew.agent("other")
async def run_other(claim):
    return await run_step(other, claim, **other_options)
"""


def more_roles(adapter):
    return COMMON + globals()[adapter.upper()] + ROLES
