"""Drives kafka-python."""

import sys

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

import protocol
from protocol import job


def produce() -> None:
    producer = KafkaProducer(**protocol.producer_options())
    sent = [producer.send(job["topic"], r.value, r.key, r.headers) for r in protocol.records()]
    producer.flush()
    for future in sent:
        future.get()
    producer.close()


def consume() -> None:
    consumer = KafkaConsumer(**protocol.consumer_options())
    if job["op"] == "join":
        consumer.subscribe([job["topic"]])
        # Without the topic's metadata, it assigns nothing and then joins again. If that
        # second join ends between two polls, it never takes up its assignment.
        consumer.partitions_for_topic(job["topic"])
    else:
        consumer.assign([TopicPartition(job["topic"], p) for p in range(job["partitions"])])
    while not protocol.stopped.is_set():
        for messages in consumer.poll(timeout_ms=1000).values():
            for m in messages:
                protocol.print_record(m.partition, m.offset, m.timestamp, m.key, m.headers, m.value)
        sys.stdout.flush()
    consumer.close()


if __name__ == "__main__":
    (produce if job["op"] == "produce" else consume)()
