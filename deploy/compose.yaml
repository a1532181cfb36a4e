# Three nodes on one machine, for trying a cluster: docker compose -f deploy/compose.yaml up --build
#
# From the host, Kafka is at 127.0.0.1:19092 and the console at http://127.0.0.1:19080.
# From other containers, they are at node1:9092 and http://node1:9080.
# There are no logins, so the ports are published on loopback only.
name: oncelog

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  stop_grace_period: 90s
  healthcheck:
    test: [CMD, oncelog, topic, list]
    interval: 10s

x-environment: &environment
  ONCELOG_CLUSTER: 1=node1:9093,2=node2:9093,3=node3:9093
  ONCELOG_INSECURE: "true"

services:
  node1:
    <<: *node
    environment:
      <<: *environment
      ONCELOG_NODE_ID: "1"
      ONCELOG_PEER: node1:9093
      ONCELOG_SET: >-
        listeners=INSIDE://0.0.0.0:9092,OUTSIDE://0.0.0.0:9094
        advertised.listeners=INSIDE://node1:9092,OUTSIDE://127.0.0.1:19092
    ports: ["127.0.0.1:19092:9094", "127.0.0.1:19080:9080"]
    volumes: ["node1:/data"]

  node2:
    <<: *node
    environment:
      <<: *environment
      ONCELOG_NODE_ID: "2"
      ONCELOG_PEER: node2:9093
      ONCELOG_SET: >-
        listeners=INSIDE://0.0.0.0:9092,OUTSIDE://0.0.0.0:9094
        advertised.listeners=INSIDE://node2:9092,OUTSIDE://127.0.0.1:29092
    ports: ["127.0.0.1:29092:9094", "127.0.0.1:29080:9080"]
    volumes: ["node2:/data"]

  node3:
    <<: *node
    environment:
      <<: *environment
      ONCELOG_NODE_ID: "3"
      ONCELOG_PEER: node3:9093
      ONCELOG_SET: >-
        listeners=INSIDE://0.0.0.0:9092,OUTSIDE://0.0.0.0:9094
        advertised.listeners=INSIDE://node3:9092,OUTSIDE://127.0.0.1:39092
    ports: ["127.0.0.1:39092:9094", "127.0.0.1:39080:9080"]
    volumes: ["node3:/data"]

volumes:
  node1:
  node2:
  node3:
