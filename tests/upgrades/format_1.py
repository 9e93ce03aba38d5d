"""Saves a namespace's keys as JSON, and loads the saved ones of format 1 under any namespace of a real server."""

import gzip
import json
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import redis

LAYOUTS = ("single", "cluster")


def path_of(layout):
    return Path(__file__).with_name(f"format_1_{layout}.json.gz")


@cache
def saved(layout="single"):
    """`keys`, and what the released code showed of them: `namespace`, `tasks` and `effects`. Do not change it."""
    return json.loads(gzip.decompress(path_of(layout).read_bytes()))


def client_of(url):
    parts = urlsplit(url)
    if parts.scheme == "redis+sentinel":
        host, port = parts.netloc.split(",")[0].split(":")
        with redis.Redis(host, int(port), decode_responses=True) as sentinel:
            url = "redis://{}:{}".format(*sentinel.sentinel_get_master_addr_by_name(parts.path[1:], True))
    with redis.Redis.from_url(url) as probe:
        kind = redis.RedisCluster if probe.info("cluster")["cluster_enabled"] else redis.Redis
    return kind.from_url(url, decode_responses=True)


def layout_of(client):
    return "cluster" if isinstance(client, redis.RedisCluster) else "single"


def load(url, namespace):
    """Writes the keys that suit the server, and returns all that was saved with them. Call it before `connect`."""
    with client_of(url) as client:
        fixture, pipeline = saved(layout_of(client)), client.pipeline(transaction=False)
        # Saved heartbeats, leases and backoffs have all run out, by any clock that is not behind the writer's.
        assert client.time()[0] >= fixture["written_at"], "the server's clock is behind the day the keys were saved"
        for name, entry in fixture["keys"].items():
            key = f"workmem:{namespace}:{name}"
            _write(pipeline, key, entry["type"], entry["content"])
            if "ttl" in entry:
                pipeline.pexpire(key, entry["ttl"])
        pipeline.execute()
    return fixture


def dump(client, namespace):
    """Every key, by its name within the namespace."""
    prefix, keys = f"workmem:{namespace}:", {}
    for key in sorted(client.scan_iter(f"{prefix}*", count=1000)):
        type, ttl = client.type(key), client.pttl(key)
        entry = {"type": type, "content": _read(client, key, type)}
        keys[key.removeprefix(prefix)] = entry | ({"ttl": ttl} if ttl > 0 else {})
    return keys


def _read(client, key, type):
    return {
        "string": lambda: client.get(key),
        "hash": lambda: dict(sorted(client.hgetall(key).items())),
        "list": lambda: client.lrange(key, 0, -1),
        "set": lambda: sorted(client.smembers(key)),
        "zset": lambda: dict(client.zrange(key, 0, -1, withscores=True)),
        "stream": lambda: client.xrange(key),
    }[type]()


def _write(pipeline, key, type, content):
    {
        "string": lambda: pipeline.set(key, content),
        "hash": lambda: pipeline.hset(key, mapping=content),
        "list": lambda: pipeline.rpush(key, *content),
        "set": lambda: pipeline.sadd(key, *content),
        "zset": lambda: pipeline.zadd(key, content),
        "stream": lambda: [pipeline.xadd(key, fields, id=id) for id, fields in content],
    }[type]()
