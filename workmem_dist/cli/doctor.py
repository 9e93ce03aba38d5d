"""`workmem doctor`."""

import sys

from workmem_dist import Memory
from workmem_dist.cli.options import AsJson, Namespace, Url, with_memory
from workmem_dist.cli.terminal import show_json, show_table
from workmem_dist.client.connecting import connect_to_examine
from workmem_dist.client.memory import services_of
from workmem_dist.diagnostics.doctor import Check, check_up


def doctor(as_json: AsJson = False, url: Url = None, namespace: Namespace = None) -> None:
    """Check the server, the tokenizer, the long-term store and the crew. Exits with 1 if there is a problem."""

    async def examine(memory: Memory) -> list[Check]:
        return await check_up(services_of(memory))

    checks = with_memory(url, namespace, examine, connect_to_examine)
    if as_json:
        show_json(checks)
    else:
        show_table(("CHECK", "LEVEL", "DETAIL"), ((check.name, check.level, check.detail) for check in checks))
    if any(check.level == "problem" for check in checks):
        sys.exit(1)
