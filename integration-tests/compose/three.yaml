# Three brokers, for development. Topics have three replicas, so any one broker can be stopped.
#
#   docker compose -f three.yaml up --wait
#   export STEADY_KAFKA_CLUSTER=127.0.0.1:9094,127.0.0.1:9095,127.0.0.1:9096

name: steady-kafka-three

x-settings: &settings
  CLUSTER_ID: steady-kafka-compose3A
  KAFKA_HEAP_OPTS: -Xmx512m
  KAFKA_PROCESS_ROLES: broker,controller
  # CLIENT is for the host, and INNER for other containers.
  KAFKA_LISTENERS: CLIENT://:9092,INNER://:19092,CONTROLLER://:19093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:PLAINTEXT,INNER:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INNER
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:19093,2@kafka-2:19093,3@kafka-3:19093
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  # A machine that is also compiling can keep a broker waiting for seconds.
  KAFKA_BROKER_SESSION_TIMEOUT_MS: 30000
  KAFKA_CONTROLLER_QUORUM_FETCH_TIMEOUT_MS: 10000
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
  KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 5
  KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 5
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2

x-patience: &patience
  interval: 10s
  timeout: 30s
  retries: 6
  start_period: 60s

services:
  kafka-1:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9094:9092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: CLIENT://127.0.0.1:9094,INNER://kafka-1:19092
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka-1:19092"]

  kafka-2:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9095:9092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: CLIENT://127.0.0.1:9095,INNER://kafka-2:19092
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka-2:19092"]

  kafka-3:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9096:9092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: CLIENT://127.0.0.1:9096,INNER://kafka-3:19092
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka-3:19092"]
