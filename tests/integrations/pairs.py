"""Each framework on each provider, on default settings but for the number of turns.

A builder returns two ways to run its agent: alone, and as a step. Each imports its own framework, since no
environment has them all.
"""

import asyncio
import os
from functools import partial

GPT, CLAUDE, GEMINI, DEEPSEEK = "gpt-5", "claude-sonnet-4-6", "gemini-3-flash-preview", "deepseek-v4-flash"
CHAT_MODELS = {"chat": GPT, "deepseek": DEEPSEEK, "gemini-openai": GEMINI, "mistral": "mistral-large-latest"}
SYSTEM, REQUEST, BUDGET, MOST_TURNS = "You read files.", "Read every file", 2500, 200


def thread(provider, url, tools):
    """The provider's own SDK on `claim.thread`."""
    if provider == "anthropic":
        from anthropic import AsyncAnthropic

        create, format = AsyncAnthropic(api_key="unused", base_url=url).messages.create, "anthropic"

        def send(schemas, messages):
            return create(model=CLAUDE, max_tokens=1000, system=SYSTEM, messages=messages, tools=schemas)
    elif provider == "gemini":
        from google.genai import Client

        client, format = Client(api_key="unused", http_options={"base_url": url}), "gemini"

        def send(schemas, messages):
            return client.aio.models.generate_content(model=GEMINI, contents=messages, config={"tools": schemas})
    elif provider == "responses":
        create, format = _openai(url).responses.create, "responses"

        def send(schemas, messages):
            return create(model=GPT, input=messages, tools=schemas)
    else:
        create, format = _openai(url).chat.completions.create, "openai"

        def send(schemas, messages):
            return create(model=CHAT_MODELS[provider], messages=messages, tools=schemas)

    async def step(claim):
        thread = claim.thread(format, budget=BUDGET)
        while (reply := await thread.turn(partial(send, thread.tools()))).calls:
            await thread.run_tools({tool.__name__: tool for tool in tools})
        return reply.text

    return partial(send, [], [REQUEST if format == "gemini" else {"role": "user", "content": REQUEST}]), step


def langchain(provider, url, tools):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    from workmem_dist.integrations.langchain import WorkingMemory, run_step

    name, options = {
        "chat": (f"openai:{GPT}", {"use_responses_api": False}),
        "responses": (f"openai:{GPT}", {"use_responses_api": True}),
        "anthropic": (f"anthropic:{CLAUDE}", {}),
        "gemini": (f"google_genai:{GEMINI}", {}),
        "deepseek": (f"deepseek:{DEEPSEEK}", {"api_base": url}),
        "mistral": (f"mistralai:{CHAT_MODELS['mistral']}", {}),
    }[provider]
    agent = partial(create_agent, init_chat_model(name, api_key="unused", base_url=url, **options), tools)
    step = partial(run_step, agent(system_prompt=SYSTEM, middleware=[WorkingMemory()]), budget=BUDGET)
    return lambda: agent(system_prompt=SYSTEM).ainvoke({"messages": [("user", REQUEST)]}), step


def pydantic_ai(provider, url, tools):
    from pydantic_ai import Agent, UsageLimits

    from workmem_dist.integrations.pydantic_ai import run_step

    if provider == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        claude = AnthropicProvider(api_key="unused", base_url=url)
        model = AnthropicModel(CLAUDE, provider=claude, settings={"max_tokens": 1000})  # More would be streamed.
    elif provider == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        model = GoogleModel(GEMINI, provider=GoogleProvider(api_key="unused", base_url=url))
    else:
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.deepseek import DeepSeekProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        host = (DeepSeekProvider if provider == "deepseek" else OpenAIProvider)(openai_client=_openai(url))
        kind = OpenAIResponsesModel if provider == "responses" else OpenAIChatModel
        model = kind(CHAT_MODELS.get(provider, GPT), provider=host)
    agent, limits = Agent(model, instructions=SYSTEM, tools=tools), UsageLimits(request_limit=MOST_TURNS)
    return partial(agent.run, REQUEST), partial(run_step, agent, budget=BUDGET, usage_limits=limits)


def openai_agents(provider, url, tools):
    from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool

    from workmem_dist.integrations.openai_agents import run_step

    kind = OpenAIResponsesModel if provider == "responses" else OpenAIChatCompletionsModel
    model = kind(CHAT_MODELS.get(provider, GPT), _openai(url))
    agent = Agent(name="Reader", instructions=SYSTEM, model=model, tools=[*map(function_tool, tools)])
    return partial(Runner.run, agent, REQUEST), partial(run_step, agent, budget=BUDGET, max_turns=MOST_TURNS)


def llama_index(provider, url, tools):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.memory import ChatMemoryBuffer

    from workmem_dist.integrations.llama_index import run_step

    if provider == "anthropic":
        from llama_index.llms.anthropic import Anthropic

        llm = Anthropic(CLAUDE, api_key="unused", base_url=url)
    elif provider == "gemini":
        from llama_index.llms.google_genai import GoogleGenAI

        llm = GoogleGenAI(GEMINI, api_key="unused", http_options={"base_url": url})
    else:
        from llama_index.llms.openai import OpenAI, OpenAIResponses

        llm = (OpenAIResponses if provider == "responses" else OpenAI)(model=GPT, api_key="unused", api_base=url)
    agent = FunctionAgent(llm=llm, tools=tools, system_prompt=SYSTEM, streaming=False)
    history = ChatMemoryBuffer(token_limit=100_000, tokenizer_fn=str.split)  # The default downloads a vocabulary.
    step = partial(run_step, agent, budget=BUDGET, max_iterations=MOST_TURNS)
    return partial(agent.run, REQUEST, memory=history), step


def crewai(provider, url, tools):
    from crewai import LLM, Agent
    from crewai.events import crewai_event_bus
    from crewai.events.event_listener import event_listener
    from crewai.tools import tool

    from workmem_dist.integrations.crewai import run_step

    event_listener.formatter.verbose = False  # Drawing its panels is slow.
    # A fork has none of the bus's threads, so it must start its own.
    os.register_at_fork(after_in_child=lambda: vars(crewai_event_bus).update(_executor_initialized=False))
    name, options = {
        "chat": (f"openai/{GPT}", {"base_url": url}),
        "responses": (f"openai/{GPT}", {"base_url": url, "api": "responses"}),
        "anthropic": (f"anthropic/{CLAUDE}", {"base_url": url}),
        "gemini": (f"gemini/{GEMINI}", {"client_params": {"http_options": {"base_url": url}}}),
        "deepseek": (f"deepseek/{DEEPSEEK}", {"base_url": url}),
    }[provider]
    llm, tools = LLM(name, api_key="unused", **options), [*map(tool, tools)]
    agent = Agent(role="Reader", goal="Read", backstory=SYSTEM, llm=llm, tools=tools, max_iter=MOST_TURNS)
    return partial(asyncio.to_thread, agent.kickoff, REQUEST), partial(run_step, agent, budget=BUDGET)


def _openai(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(api_key="unused", base_url=url)
