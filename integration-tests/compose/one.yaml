# One broker, for development. It keeps nothing after `down -v`.
#
#   docker compose -f one.yaml up --wait
#   export STEADY_KAFKA_CLUSTER=127.0.0.1:9092

name: steady-kafka-one

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      CLUSTER_ID: steady-kafka-compose1A
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # CLIENT is for the host, and INNER for other containers.
      KAFKA_LISTENERS: CLIENT://:9092,INNER://:19092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: CLIENT://127.0.0.1:9092,INNER://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:PLAINTEXT,INNER:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INNER
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A machine that is also compiling can keep a broker waiting for seconds.
      KAFKA_BROKER_SESSION_TIMEOUT_MS: 30000
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 5
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 5
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 30s
      retries: 6
      start_period: 60s
