"""Drives aiokafka."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

import protocol
from protocol import job


async def produce() -> None:
    async with AIOKafkaProducer(**protocol.producer_options()) as producer:
        sent = [await producer.send(job["topic"], r.value, r.key, headers=r.headers) for r in protocol.records()]
        await asyncio.gather(*sent)


async def consume() -> None:
    async with AIOKafkaConsumer(**protocol.consumer_options()) as consumer:
        if job["op"] == "join":
            consumer.subscribe([job["topic"]])
        else:
            consumer.assign([TopicPartition(job["topic"], p) for p in range(job["partitions"])])
        while not protocol.stopped.is_set():
            for messages in (await consumer.getmany(timeout_ms=200)).values():
                for m in messages:
                    protocol.print_record(m.partition, m.offset, m.timestamp, m.key, m.headers, m.value)
            sys.stdout.flush()


if __name__ == "__main__":
    asyncio.run(produce() if job["op"] == "produce" else consume())
