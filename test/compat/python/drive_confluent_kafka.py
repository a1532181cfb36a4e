"""Drives confluent-kafka, which wraps librdkafka."""

import sys
from typing import cast

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

import protocol
from protocol import job

COMMON = {"bootstrap.servers": ",".join(job["brokers"]), "client.id": job["client"]}
CLASSIC = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": protocol.SESSION_TIMEOUT_MS,
    "heartbeat.interval.ms": protocol.HEARTBEAT_MS,
}


def check_delivery(error: KafkaError | None, _: Message) -> None:
    if error:
        raise KafkaException(error)


def produce() -> None:
    config = COMMON | {"compression.type": job["codec"], "enable.idempotence": True, "queue.buffering.max.messages": 0}
    if job["murmur2"]:
        config["partitioner"] = "murmur2_random"
    if job["transactionalId"]:
        config["transactional.id"] = job["transactionalId"]
    producer = Producer(config)
    if job["transactionalId"]:
        producer.init_transactions()
        producer.begin_transaction()
    for item in protocol.inputs():
        if not isinstance(item, str):
            producer.produce(job["topic"], item.value, item.key, headers=[*item.headers], on_delivery=check_delivery)
            continue
        producer.flush()
        if item != "flush":
            {"commit": producer.commit_transaction, "abort": producer.abort_transaction}[item]()
            producer.begin_transaction()
        print("ok", flush=True)
    producer.flush()


def consume() -> None:
    member = job["op"] == "join"
    consumer = Consumer(
        COMMON
        | ({"group.protocol": "consumer"} if job["consumerProtocol"] else CLASSIC)
        | {
            "group.id": job["group"] or "unused",
            "auto.offset.reset": job["reset"],
            "enable.auto.commit": member,
            "enable.auto.offset.store": False,
            "check.crcs": True,
            "auto.commit.interval.ms": protocol.COMMIT_INTERVAL_MS,
        }
    )
    if member:
        consumer.subscribe([job["topic"]])
    else:
        consumer.assign([TopicPartition(job["topic"], p, OFFSET_BEGINNING) for p in range(job["partitions"])])
    while not protocol.stopped.is_set():
        m = consumer.poll(0.1)
        if m is None:
            continue
        if m.error():
            print(m.error(), file=sys.stderr)  # The client recovers from what it can.
            continue
        partition, offset, value = m.partition(), m.offset(), m.value()
        assert partition is not None and offset is not None and value is not None
        headers = cast("list[tuple[str, bytes]] | None", m.headers())  # The other forms are for producing.
        protocol.print_record(partition, offset, m.timestamp()[1], m.key(), headers, value)
        sys.stdout.flush()
        if member:
            consumer.store_offsets(m)
    consumer.close()


if __name__ == "__main__":
    (produce if job["op"] == "produce" else consume)()
