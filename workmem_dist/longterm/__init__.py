"""Long-term memory: where promoted records land and `recall` finds them."""

from pathlib import Path

from workmem_dist.errors import InvalidValue
from workmem_dist.longterm.protocol import LongTermSetting, LongTermStore
from workmem_dist.longterm.redis_store import RedisStore
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.server import Server

_SQLITE = "sqlite:///"
_POSTGRES = ("postgresql://", "postgres://")
_DEFAULT_FILE = ".workmem/long-term.db"


def open_store(setting: str | LongTermSetting | None, server: Server, keys: Keys, namespace: str) -> LongTermStore:
    """The store that `setting` chooses. Nothing is read or written until its first use."""
    if chosen := _as_object(setting):
        return chosen.bind(namespace)
    path = _sqlite_path(setting, server)
    if path is None:
        return RedisStore(server, keys)
    from workmem_dist.longterm.sqlite_store import SqliteStore

    return SqliteStore(path, namespace)


def store_name(setting: str | LongTermSetting | None, server: Server) -> str:
    """The store's identity: free of passwords. For Redis and SQLite it is itself a setting that chooses the store."""
    if chosen := _as_object(setting):
        return chosen.name
    path = _sqlite_path(setting, server)
    return "redis" if path is None else _SQLITE + path.as_posix().removeprefix("/")


def _as_object(setting: object) -> LongTermSetting | None:
    if not (isinstance(setting, str) and setting.startswith(_POSTGRES)):
        return setting if isinstance(setting, LongTermSetting) else None
    try:
        from workmem_dist.longterm.postgres import PostgresStore
    except ImportError as error:
        raise InvalidValue(f'a PostgreSQL store needs `pip install "workmem-dist[postgres]"`: {error}') from None
    return PostgresStore(setting)


def _sqlite_path(setting: object, server: Server) -> Path | None:
    if setting is None:
        return Path(_DEFAULT_FILE).resolve() if server.address.in_process else None
    if setting == "redis":
        return None
    if isinstance(setting, str) and setting.startswith(_SQLITE) and "\0" not in setting:
        path = Path(setting.removeprefix(_SQLITE))
        if path.name:
            return (path if path.is_absolute() else "/" / path).resolve()
    raise InvalidValue(
        'the long-term store must be "redis" (the same server), "sqlite:///ABSOLUTE/PATH", "postgresql://..."'
        " or an object with `name` and `bind(namespace)`"
    )
