"""Runs `workmem coordinator`, and kills it at the point of a promotion that the first argument names."""

import inspect
import itertools
import os
import signal
import sys

from workmem_dist.cli.app import main
from workmem_dist.coordinator import coordinator
from workmem_dist.longterm import sqlite_store
from workmem_dist.longterm.redis_store import RedisStore
from workmem_dist.store.long_term.scope import Scope
from workmem_dist.store.sessions import SessionStore
from workmem_dist.store.tasks import TaskStore


def die_at(owner, name, *, call=1, after=False):
    original, calls = getattr(owner, name), itertools.count(1)

    def die_if(due):
        if due:
            os.kill(os.getpid(), signal.SIGKILL)

    def plain(*args, **kwargs):
        due = next(calls) == call
        die_if(due and not after)
        result = original(*args, **kwargs)
        die_if(due)
        return result

    async def awaited(*args, **kwargs):
        due = next(calls) == call
        die_if(due and not after)
        result = await original(*args, **kwargs)
        die_if(due)
        return result

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)


if __name__ == "__main__":
    on_redis = os.environ["WORKMEM_LONG_TERM"] == "redis"
    store = RedisStore if on_redis else sqlite_store.SqliteStore
    match sys.argv.pop(1):
        case "before the add":
            die_at(store, "add")
        case "inside the add":
            die_at(*((Scope, "add") if on_redis else (sqlite_store, "_insert")), call=3, after=True)
        case "between batches":
            die_at(store, "add", call=2)
        case "after the add":
            die_at(SessionStore, "conclude")
        case "before the final write":
            die_at(TaskStore, "promoted")
        case "after the final write":
            die_at(TaskStore, "promoted", after=True)
    coordinator.PRESENCE_LEASE = 300  # so that the next one need not wait long to take over
    main()
