"""LangChain agents and LangGraph graphs as crew agents."""

from workmem_dist.errors import MissingExtra

try:
    from workmem_dist.integrations.langchain.middleware import WorkingMemory, budgeted, memory_tools
    from workmem_dist.integrations.langchain.run import run_step
except ImportError as error:
    raise MissingExtra("the LangChain adapter", "langchain", error) from None

__all__ = ["WorkingMemory", "budgeted", "memory_tools", "run_step"]
