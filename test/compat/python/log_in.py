"""Sends one record with confluent-kafka. The arguments are its settings as JSON, a topic, a value and an OAuth token."""

import json
import sys
import time

from confluent_kafka import KafkaError, Message, Producer

config, topic, value, token = json.loads(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4]
outcomes: list[KafkaError | None] = []


def fetch_token(_: str) -> tuple[str, float]:
    return token, time.time() + 600


def note(error: KafkaError | None, _: Message) -> None:
    outcomes.append(error)


if "sasl.mechanisms" in config:
    config["oauth_cb"] = fetch_token
producer = Producer(config)
producer.produce(topic, value, on_delivery=note)
producer.flush(60)
if outcomes != [None]:
    sys.exit(f"the record was not stored: {outcomes}")
