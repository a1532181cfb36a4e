"""What the Python drivers share. ../driver/driver.go defines the protocol."""

import json
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypedDict

SESSION_TIMEOUT_MS = 4000
HEARTBEAT_MS = 300
COMMIT_INTERVAL_MS = 200


class Job(TypedDict):
    client: str
    op: str
    brokers: list[str]
    topic: str
    codec: str
    murmur2: bool
    transactionalId: str
    partitions: int
    group: str
    reset: str
    consumerProtocol: bool


class Input(NamedTuple):
    key: bytes | None
    value: bytes
    headers: list[tuple[str, bytes]]


job: Job = json.loads(sys.argv[-1])
stopped = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopped.set())


def inputs() -> Iterator[Input | str]:
    """Yields the records and the commands on standard input."""
    for line in sys.stdin.buffer:
        key, *rest = line.rstrip(b"\n").split(b"\t")
        if rest:
            yield Input(key or None, rest[0], [("id", id_) for id_ in rest[1:]])
        else:
            yield key.decode()


def records() -> Iterator[Input]:
    """Yields the records, for a client that is driven without transactions."""
    for item in inputs():
        if isinstance(item, str):
            sys.exit(f"{job['client']} takes no command {item}")
        yield item


def print_record(
    partition: int,
    offset: int,
    millis: int,
    key: bytes | None,
    headers: Iterable[tuple[str, bytes]] | None,
    value: bytes,
) -> None:
    """Prints a record. The caller flushes before it lets the client commit."""
    pairs = b",".join(name.encode() + b"=" + data for name, data in headers or ())
    sys.stdout.buffer.write(b"%d\t%d\t%d\t%b\t%b\t%b\n" % (partition, offset, millis, key or b"", pairs, value))


def producer_options() -> dict[str, object]:
    """The options that kafka-python and aiokafka spell alike."""
    return {
        "bootstrap_servers": job["brokers"],
        "client_id": job["client"],
        "compression_type": None if job["codec"] == "none" else job["codec"],
        "enable_idempotence": True,
        "linger_ms": 5,
    }


def consumer_options() -> dict[str, object]:
    """The options that kafka-python and aiokafka spell alike."""
    return {
        "bootstrap_servers": job["brokers"],
        "client_id": job["client"],
        "group_id": job["group"] or None,
        "auto_offset_reset": job["reset"],
        "isolation_level": "read_committed",
        "session_timeout_ms": SESSION_TIMEOUT_MS,
        "heartbeat_interval_ms": HEARTBEAT_MS,
        "auto_commit_interval_ms": COMMIT_INTERVAL_MS,
    }
