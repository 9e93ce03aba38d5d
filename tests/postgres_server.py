"""The PostgreSQL that the tests share."""

import functools
from contextlib import ExitStack

from rig.postgres import postgres_server


@functools.cache
def shared_postgres_url(config):
    """One server until pytest exits. Tests keep apart by `namespace`."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    return stack.enter_context(postgres_server()).url
