# One broker that needs TLS and a SASL PLAIN login, for development.
#
#   ./make-secrets
#   docker compose -f secure.yaml up --wait
#   export STEADY_KAFKA_CLUSTER="$PWD/secrets/client.properties"

name: steady-kafka-secure

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./secrets/broker:/etc/kafka/secrets:ro,z"]
    environment:
      CLUSTER_ID: steady-kafka-composeSA
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # CLIENT is for the host, and INNER, which has no security, for other containers.
      KAFKA_LISTENERS: CLIENT://:9093,INNER://:19092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: CLIENT://127.0.0.1:9093,INNER://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:SASL_SSL,INNER:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INNER
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_SSL_KEYSTORE_TYPE: PEM
      KAFKA_SSL_KEYSTORE_LOCATION: /etc/kafka/secrets/broker.pem
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_OPTS: -Djava.security.auth.login.config=/etc/kafka/secrets/jaas.conf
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
