"""`workmem migrate`."""

from workmem_dist import Memory
from workmem_dist.cli.options import Namespace, Url, with_memory
from workmem_dist.cli.terminal import say
from workmem_dist.client.connecting import connect_to_migrate


def migrate(url: Url = None, namespace: Namespace = None) -> None:
    """Bring a namespace and its long-term store to this release's format. Stop the older workers first."""

    async def finish(memory: Memory) -> None:
        say(f"namespace {memory.namespace} is up to date")

    with_memory(url, namespace, finish, lambda url, namespace: connect_to_migrate(url, namespace, say))
