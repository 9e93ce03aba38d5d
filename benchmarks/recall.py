"""How well and how fast the long-term stores recall: python -m benchmarks.recall MUSIQUE_FOLDER"""

import argparse
import json
import random
import re
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import anyio

from rig.servers import redis_server
from workmem_dist.longterm import open_store
from workmem_dist.longterm.protocol import LongTermStore
from workmem_dist.model.records import Record
from workmem_dist.store.schema.keys import Keys
from workmem_dist.store.transport.address import parse_address
from workmem_dist.store.transport.server import Server

SCOPE = "passages"
MODEL = "Xenova/all-MiniLM-L6-v2"  # The ONNX export of sentence-transformers/all-MiniLM-L6-v2.
MAX_GAP_POINTS, MAX_MEDIAN_MS, MAX_HOLD_MS = 2, 50, 20


class Passage(NamedTuple):
    title: str
    text: str


class Question(NamedTuple):
    text: str
    support: Passage


def read_musique(folder: Path) -> tuple[list[Passage], list[Question]]:
    """The distinct passages, and each step's question with the earlier answers filled in."""
    passages: list[Passage] = []
    questions = []
    with (folder / "questions.jsonl").open(encoding="utf-8-sig") as lines:
        for item in map(json.loads, filter(str.strip, lines)):
            own = {one["idx"]: Passage(one["title"], one["paragraph_text"]) for one in item["paragraphs"]}
            passages += own.values()
            steps = item["question_decomposition"]
            answers = {f"#{number}": str(step["answer"]) for number, step in enumerate(steps, 1)}
            for step in steps:
                text = "".join(answers.get(part) or part for part in re.split(r"(#\d+)", step["question"]))
                questions.append(Question(text, own[step["paragraph_support_idx"]]))
    return list(dict.fromkeys(passages)), questions


def made_up_passages(real: list[Passage], count: int) -> Iterator[Passage]:
    """Passages with the lengths and word frequencies of the real ones."""
    chance = random.Random(0)
    texts = [passage.text.split() for passage in real]
    words = [word for text in texts for word in text]
    for _ in range(count):
        yield Passage(
            " ".join(chance.choices(words, k=3)), " ".join(chance.choices(words, k=len(chance.choice(texts))))
        )


def minilm() -> Callable[[Sequence[str]], list[list[float]]]:
    """Mean pooling over at most 256 tokens, as sentence-transformers runs this model."""
    download = import_module("huggingface_hub").hf_hub_download
    tokenizers = import_module("tokenizers")
    recipe = tokenizers.Tokenizer.from_file(download(MODEL, "tokenizer.json"))
    recipe.padding, recipe.truncation = None, tokenizers.Truncation(256)
    tokenizer = recipe.compile()
    model = import_module("onnxruntime").InferenceSession(download(MODEL, "onnx/model.onnx"))

    def embed_one(text: str) -> list[float]:
        ids = list(tokenizer.encode(text).ids)
        feed = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        mean = model.run(None, feed)[0][0].mean(axis=0)
        return list((mean / (mean @ mean) ** 0.5).tolist())

    return lambda texts: [embed_one(text) for text in texts]


async def fill(store: LongTermStore, passages: Iterator[Passage]) -> None:
    """Each passage has a key of its own, since passages that share a title are not versions of one fact."""
    numbered, now = enumerate(passages), datetime.now(UTC)
    while batch := list(islice(numbered, 500)):
        await store.add({str(n): Record(f"p{n}", f"{title}\n{text}", SCOPE, None, now) for n, (title, text) in batch})


async def ask(store: LongTermStore, questions: list[Question], strict: bool = False) -> tuple[float, list[float]]:
    """Recall@5 in percent, and each question's milliseconds."""
    hits, times = 0, []
    for question in questions:
        start = time.perf_counter()
        found = await store.search(question.text, [SCOPE], 5, strict=strict)
        times.append((time.perf_counter() - start) * 1000)
        hits += "\n".join(question.support) in [record.value for record in found]
    return 100 * hits / len(questions), times


async def quality(stores: dict[str, LongTermStore], passages: list[Passage], questions: list[Question]) -> bool:
    print(f"{len(passages)} passages, {len(questions)} questions")
    recall = {}
    for name, store in stores.items():
        await fill(store, iter(passages))
        recall[name], _ = await ask(store, questions)
        strict, _ = await ask(store, questions, strict=True)
        print(f"{name}: recall@5 {recall[name]:.1f}%, strict {strict:.1f}%")
        await store.forget(SCOPE)
    return recall["redis"] >= recall["sqlite"] - MAX_GAP_POINTS


async def speed(
    stores: dict[str, LongTermStore], server: Server, passages: list[Passage], questions: list[Question], size: int
) -> bool:
    await server.call("", "CONFIG", "SET", "slowlog-log-slower-than", 500, "slowlog-max-len", 1_000_000)
    await server.call("", "SLOWLOG", "RESET")
    met = True

    async def report_holds(phase: str) -> None:
        nonlocal met
        log = await server.call("", "SLOWLOG", "GET", -1)
        await server.call("", "SLOWLOG", "RESET")
        # The last phase's SLOWLOG RESET is in the log too, and is no call of the store's.
        calls = [(micros / 1000, command[0]) for _, _, micros, command, *_ in log if command[0] != "SLOWLOG"]
        slowest = sorted(calls, reverse=True)[:3]
        shown = ", ".join(f"{command} {ms:.1f} ms" for ms, command in slowest)
        print(f"  longest Redis calls in {phase}: {shown or 'under 0.5 ms'}")
        met &= all(ms <= MAX_HOLD_MS for ms, _ in slowest)

    for name, store in stores.items():
        print(f"{name}, {size} records")
        check = report_holds if name == "redis" else lambda phase: anyio.lowlevel.checkpoint()
        await fill(store, iter([*passages, *made_up_passages(passages, size - len(passages))]))
        await check("add")
        recall, times = await ask(store, questions)
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"  recall: median {median:.1f} ms, 95th percentile {slow:.1f} ms, recall@5 {recall:.1f}%")
        met &= median < MAX_MEDIAN_MS
        await check("recall")
        for what, key in [("a key", "p0"), ("the scope", None)]:
            start = time.perf_counter()
            erased = await store.forget(SCOPE, key)
            print(f"  forget {what}: {erased} erased in {time.perf_counter() - start:.3f} s")
        await check("forget")
    return met


async def run(options: argparse.Namespace, url: str, folder: str) -> bool:
    passages, questions = read_musique(options.folder)
    server = Server(parse_address(url))
    await server.open()
    name = f"benchmark-{uuid.uuid4().hex}"
    settings = {"redis": "redis", "sqlite": f"sqlite:///{folder}/records.db"}
    local = {kind: open_store(setting, server, Keys(name, 1), name) for kind, setting in settings.items()}
    stores = dict(local)
    if options.postgres:
        from workmem_dist.longterm.postgres import PostgresStore

        stores["postgres"] = PostgresStore(options.postgres).bind(name)
        if options.hybrid:
            stores["hybrid"] = PostgresStore(options.postgres, embed=minilm()).bind(f"{name}-hybrid")
    try:
        met = options.only == "speed" or await quality(stores, passages, questions)
        return (options.only == "quality" or await speed(local, server, passages, questions, options.records)) and met
    finally:
        for store in stores.values():
            await store.close()
        await server.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds MuSiQue's questions.jsonl")
    parser.add_argument("--only", choices=["quality", "speed"])
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--postgres", metavar="URL", help="a scratch database")
    parser.add_argument(
        "--hybrid", action="store_true", help="needs pgvector, onnxruntime, tokenizers>=1, huggingface_hub"
    )
    options = parser.parse_args()
    if options.hybrid and not options.postgres:
        parser.error("--hybrid needs --postgres")
    with redis_server() as url, tempfile.TemporaryDirectory() as folder:
        if not anyio.run(run, options, url, folder):
            sys.exit("a target was missed")


if __name__ == "__main__":
    main()
