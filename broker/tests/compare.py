#!/usr/bin/env python3
"""Runs the official Python, Java and Go clients against two brokers, and prints where they see something different.

    compare.py PULSAR_URL PULSAR_HTTP_URL OUR_URL OUR_HTTP_URL [SCENARIO...]

It needs `pip install 'pulsar-client[avro]'`, and what conformance/peers needs. It exits non-zero on any difference.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pulsar
from pulsar import CompressionType, ConsumerType, InitialPosition, MessageId, ProducerAccessMode
from pulsar.schema import AvroSchema, Integer, Record, String, StringSchema

PEERS = Path(__file__).resolve().parents[2] / "conformance" / "peers"
Seen = Iterator[tuple[str, Any]]


class Run:
    """One scenario on one broker, with a topic of its own."""

    def __init__(self, topic: str, url: str, http: str) -> None:
        self.url, self.http, self.topic = url, http, topic
        self.client = connect(url)

    def admin(self, method: str, path: str, body: Any = None) -> tuple[int, Any]:
        path = path if path.startswith("/") else f"/admin/v2/persistent/public/default/{path}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.http + path, data, {"Content-Type": "application/json"}, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
                text = reply.read()
                return reply.status, json.loads(text) if text[:1] in (b"{", b"[") else text.decode(errors="replace")
        except urllib.error.HTTPError as error:
            return error.code, None

    def subscribe(self, topic: Any = None, name: str = "s", **options: Any) -> pulsar.Consumer:
        return self.client.subscribe(topic or self.topic, name, initial_position=InitialPosition.Earliest, **options)

    def fill(self, *texts: str, topic: str | None = None) -> list[MessageId]:
        producer = self.client.create_producer(topic or self.topic)
        ids = [producer.send(text.encode()) for text in texts]
        producer.close()
        return ids

    def peer(self, language: str, *arguments: str) -> list[str]:
        """What a contract command prints, without ledger ids."""
        environment = {**os.environ, "PULSAR_SERVICE_URL": self.url}
        done = subprocess.run([PEERS / language / "run", *arguments], env=environment, capture_output=True, text=True)
        return [re.sub(r"(?<=[=; ])\d+(?=:)", "L", line) for line in done.stdout.splitlines()] + [f"exit {done.returncode}"]


def connect(url: str) -> pulsar.Client:
    return pulsar.Client(url, operation_timeout_seconds=5, logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, os.devnull))


def take(consumer: pulsar.Consumer, wait: int = 1500) -> list[pulsar.Message]:
    messages = []
    try:
        while True:
            messages.append(consumer.receive(wait))
    except pulsar.Timeout:
        return messages


def texts(consumer: pulsar.Consumer, wait: int = 1500) -> list[str]:
    return [message.data().decode() for message in take(consumer, wait)]


def outcome(call: Callable[[], Any]) -> str:
    try:
        call()
    except Exception as error:
        return type(error).__name__
    return "ok"


def payloads(run: Run) -> Seen:
    consumer = run.subscribe()
    for name in ("NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"):
        options = {"batching_enabled": True, "batching_max_publish_delay_ms": 60_000}
        producer = run.client.create_producer(run.topic, compression_type=getattr(CompressionType, name), **options)
        for index in range(3):
            producer.send_async(name.encode() * 50, None, partition_key=f"k{index}", properties={"p": name}, event_timestamp=7)
        producer.flush()
    seen = [(m.data()[:6], m.partition_key(), m.properties(), m.event_timestamp(), m.message_id().batch_index()) for m in take(consumer)]
    yield "batches", seen
    large = os.urandom(12_000_000)
    run.client.create_producer(run.topic, chunking_enabled=True).send(large)
    yield "chunks", consumer.receive(20_000).data() == large


def redelivery(run: Run) -> Seen:
    run.fill("a", "b", "c")
    consumer = run.subscribe(consumer_type=ConsumerType.Shared, negative_ack_redelivery_delay_ms=100)
    first, second, _ = take(consumer)
    consumer.acknowledge(first)
    consumer.negative_acknowledge(second)
    yield "nacked", [(m.data(), m.redelivery_count()) for m in take(consumer)]
    yield "another type", outcome(run.subscribe)
    consumer.close()
    consumer = run.subscribe()
    yield "left", texts(consumer)
    consumer.unsubscribe()
    yield "unsubscribed", run.admin("GET", f"{run.topic}/subscriptions")


def failover(run: Run) -> Seen:
    run.admin("PUT", f"{run.topic}p/partitions", 3)
    for topic, names in ((run.topic, "ba"), (f"{run.topic}x", "ab"), (f"{run.topic}y", "zqm"), (f"{run.topic}z", "abcdefg"), (f"{run.topic}p", "ba")):
        consumers = [run.subscribe(topic, consumer_type=ConsumerType.Failover, consumer_name=name) for name in names]
        time.sleep(1.5)
        parts = [f"{topic}-partition-{index}" for index in range(3)] if topic.endswith("p") else [topic]
        stats = [run.admin("GET", f"{part}/stats")[1] for part in parts]
        yield f"active of {names}", [it["subscriptions"]["s"]["activeConsumerName"] for it in stats]
        del consumers


def key_shared(run: Run) -> Seen:
    consumers = [run.subscribe(consumer_type=ConsumerType.KeyShared, consumer_name=name) for name in "abc"]
    producer = run.client.create_producer(run.topic)
    for key in range(40):
        producer.send(str(key).encode(), partition_key=str(key))
    yield "keys", [texts(consumer) for consumer in consumers]


def delay(run: Run) -> Seen:
    consumer = run.subscribe(consumer_type=ConsumerType.Shared)
    run.client.create_producer(run.topic).send(b"late", deliver_after=timedelta(seconds=5))
    run.fill("soon")
    yield "at once", texts(consumer, 1000)
    yield "later", consumer.receive(10_000).data()


def access_modes(run: Run) -> Seen:
    other = connect(run.url)
    holder = run.client.create_producer(run.topic, access_mode=ProducerAccessMode.Exclusive, send_timeout_millis=5000)
    for mode in ("Shared", "Exclusive", "ExclusiveWithFencing"):
        yield mode, outcome(partial(other.create_producer, run.topic, access_mode=getattr(ProducerAccessMode, mode)))
    yield "fenced", outcome(partial(holder.send, b"x"))
    other.close()


def deduplication(run: Run) -> Seen:
    namespace = f"public/{run.topic}"
    run.admin("PUT", f"/admin/v2/namespaces/{namespace}", {"replication_clusters": ["standalone"]})
    run.admin("POST", f"/admin/v2/namespaces/{namespace}/deduplication", True)
    consumer = run.subscribe(f"{namespace}/t")
    for ids in ([0, 0, 5, 3], [5, 6]):
        producer = run.client.create_producer(f"{namespace}/t", producer_name="p")
        yield "last", producer.last_sequence_id()
        yield "entries", [producer.send(str(id).encode(), sequence_id=id).entry_id() for id in ids]
        producer.close()
    yield "stored", texts(consumer)


def readers(run: Run) -> Seen:
    yield "empty", run.client.create_reader(run.topic, MessageId.earliest).has_message_available()
    consumer = run.subscribe()
    ids = run.fill("a", "b", "c")
    for inclusive in (False, True):
        reader = run.client.create_reader(run.topic, ids[1], start_message_id_inclusive=inclusive)
        yield "from b", [reader.read_next(5000).data() for _ in iter(reader.has_message_available, False)]
    yield "latest", run.client.create_reader(run.topic, MessageId.latest).has_message_available()
    yield "last id", consumer.get_last_message_id().entry_id()
    consumer.acknowledge_cumulative(take(consumer)[-1])
    for target in (ids[1], 1, MessageId.latest, MessageId.earliest):
        consumer.seek(target)
        yield "after a seek", texts(consumer)


def discovery(run: Run) -> Seen:
    run.admin("PUT", f"{run.topic}p/partitions", 2)
    run.fill("plain", topic=f"{run.topic}a")
    run.fill("part", topic=f"{run.topic}p-partition-1")
    yield "pattern", sorted(texts(run.subscribe(re.compile(f"persistent://public/default/{run.topic}.*"))))
    for suffix in ("p-partition-2", "z-partition-0", "a-partition-0"):
        yield suffix, outcome(partial(run.fill, "x", topic=run.topic + suffix))
    fleeting = f"non-persistent://public/default/{run.topic}"
    consumer = run.subscribe(fleeting)
    time.sleep(0.5)
    run.fill("heard", topic=fleeting)
    yield "non-persistent", texts(consumer)
    over_http = connect(run.http)
    yield "over HTTP", len(over_http.get_topic_partitions(f"{run.topic}p"))
    yield "sent after an HTTP lookup", outcome(lambda: over_http.create_producer(f"{run.topic}h").send(b"x"))
    over_http.close()


def schemas(run: Run) -> Seen:
    def record(name: str = "R", **fields: Any) -> AvroSchema:
        return AvroSchema(type(name, (Record,), {"a": Integer(required=True), **fields}))

    optional = record(b=String(default="x", required_default=True, required=True))
    for name, schema in [("first", record()), ("optional", optional), ("required", record(c=Integer(required=True))),
                         ("renamed", record("Other")), ("string", StringSchema())]:
        yield name, outcome(partial(run.client.create_producer, run.topic, schema=schema))
        yield name + " consumer", outcome(partial(run.subscribe, name=name, schema=schema))
    yield "raw", outcome(partial(run.fill, "x"))
    yield "latest", run.admin("GET", f"/admin/v2/schemas/public/default/{run.topic}/schema")[1]["version"]
    run.fill("x", topic=f"{run.topic}u")
    yield "typed consumer of a used topic", outcome(partial(run.subscribe, f"{run.topic}u", schema=StringSchema()))


def admin(run: Run) -> Seen:
    t, earliest = run.topic, {"ledgerId": -1, "entryId": -1, "partitionIndex": -1}
    yield "create", run.admin("PUT", f"{t}/subscription/s", earliest)
    run.fill("a", "b", "c")
    for method, path, body in [
        ("PUT", t, None), ("PUT", f"{t}/partitions", 2), ("GET", f"{t}/partitions", None), ("GET", f"{t}no/partitions", None),
        ("DELETE", f"{t}/partitions", None), ("DELETE", f"{t}no", None), ("GET", f"{t}no/stats", None),
        ("GET", f"{t}/partitioned-stats", None), ("PUT", f"{t}no/unload", None), ("GET", f"{t}/properties", None),
        ("PUT", f"{t}/properties", {"k": "v"}), ("GET", f"{t}/properties", None), ("GET", f"{t}/compaction", None),
        ("POST", f"{t}/subscription/no/skip/1", None), ("POST", f"{t}/subscription/s/skip/1", None),
        ("GET", f"{t}/subscription/s/position/1", None), ("GET", f"{t}/subscription/s/position/9", None),
        ("DELETE", f"{t}/subscription/no", None), ("PUT", f"{t}q-partition-0", None), ("PUT", f"{t}p/partitions", 2),
        ("GET", f"{t}p/subscriptions", None), ("GET", f"{t}p/lastMessageId", None), ("GET", f"{t}p/internalStats", None),
        ("POST", f"{t}p/subscription/s/resetcursor", earliest), ("PUT", f"{t}p/compaction", None),
        ("PUT", f"{t}/subscription/a+b", earliest), ("DELETE", f"{t}/subscription/a%20b", None),
        ("GET", f"/admin/v2/persistent/public/{t}", None), ("GET", f"/admin/v2/namespaces/{t}", None),
        ("PUT", "/admin/v2/tenants/public", {"allowedClusters": ["standalone"]}), ("PUT", "/admin/v2/namespaces/public/a%20b", None),
        ("GET", "/admin/v2/namespaces/public/default/messageTTL", None), ("GET", "/admin/v2/brokers/health", None),
    ]:
        yield f"{method} {path.replace(t, 'T')}", run.admin(method, path, body)
    stats = run.admin("GET", f"{t}/stats")[1]
    yield "stats", [stats["msgInCounter"], *(stats["subscriptions"]["s"][key] for key in ("msgBacklog", "type", "isDurable"))]
    yield "terminate", run.admin("POST", f"{t}/terminate")[1]["entryId"]


def contract(language: str, run: Run) -> Seen:
    peer, t = partial(run.peer, language), run.topic
    run.admin("PUT", f"{t}/subscription/keep", {"ledgerId": -1, "entryId": -1})
    yield "empty", peer("metadata", t)
    yield "batched", peer("produce", t, "-1", "receipt", "01,02,03", "--compression", "zstd", "--key", "6b", "--property", "a=b")[-1]
    yield "chunked", peer("produce", t, "-1", "receipt", "ab" * 3000, "--chunk", "1000")[-1]
    records = lambda lines: [line[:40] for line in lines if not line.startswith(("id=", "highWatermark="))]
    yield "fetch", records(peer("fetch", t, "-1", "earliest", "100000"))
    for kind in ("exclusive", "shared", "failover", "key-shared"):
        yield kind, records(peer("consume", t, kind, "4", "--type", kind, "--ack", "0,2", "--batch-index-ack", "true"))
        yield f"{kind} again", records(peer("consume", t, kind, "9", "--type", kind, "--idle", "2"))
    t += "t"
    run.admin("PUT", f"{t}/partitions", 3)
    yield "keyed", peer("produce-keyed", t, "61", "01")
    for end in ("commit", "abort"):
        yield end, peer("produce", t, "1", "receipt", "02,03", "--txn", end, "--batch", "0")
    yield "metadata", peer("metadata", t)
    for end in ("abort", "commit", "commit"):
        yield f"acks, {end}", sorted(peer("consume", t, "s", "3", "--txn", end, "--type", "shared", "--idle", "2"))
    t += "d"
    peer("produce", t, "-1", "receipt", "37", "--schema", "int64")
    yield "wrong schema", peer("produce", t, "-1", "receipt", "226122", "--schema", "string")
    yield "dead letter", peer("consume", t, "s", "9", "--type", "shared", "--ack", "nack", "--nack-delay", "100", "--dead-letter", "2", "--idle", "3")


SCENARIOS: dict[str, Callable[[Run], Seen]] = {
    **{it.__name__: it for it in (payloads, redelivery, failover, key_shared, delay, access_modes, deduplication, readers,
                                  discovery, schemas, admin)},
    **{language: partial(contract, language) for language in ("go", "java")},
}


def observe(name: str, topic: str, url: str, http: str) -> list[tuple[str, Any]]:
    run = Run(topic, url, http)
    try:
        return list(SCENARIOS[name](run))
    finally:
        run.client.close()


def main() -> int:
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    compared = differences = 0
    for name in sys.argv[5:] or SCENARIOS:
        with ThreadPoolExecutor() as pool:
            theirs, ours = pool.map(partial(observe, name, f"c{uuid.uuid4().hex[:10]}"), sys.argv[1:5:2], sys.argv[2:5:2])
        for (step, expected), (_, seen) in zip(theirs, ours, strict=True):
            compared += 1
            if expected != seen:
                differences += 1
                print(f"{name}, {step}:\n  Apache Pulsar: {expected}\n  ours:          {seen}", flush=True)
            elif os.environ.get("VERBOSE"):
                print(f"{name}, {step}: {str(seen)[:200]}", flush=True)
    print(f"{compared} observations, {differences} differences")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
