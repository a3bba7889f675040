name: bayestream

x-bayestream: &bayestream
  build: .
  restart: unless-stopped
  init: true
  volumes:
    - kernels:/home/bayestream/.cache
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

x-servers: &servers
  BAYESTREAM_KAFKA: kafka:19092
  BAYESTREAM_REDIS: redis://redis:6379

services:
  kafka:
    image: apache/kafka:${KAFKA_VERSION:-4.2.2}
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Setting any property discards the image's defaults, so all are given.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_MESSAGE_MAX_BYTES: 34603008
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  # docker compose up --scale worker=4
  worker:
    <<: *bayestream
    command: [run, spam, crime, urn, --partitions, "4"]
    environment: *servers
    healthcheck:
      test: [CMD, bayestream, health, spam, crime, urn]
      interval: 20s
      timeout: 15s
      # The first start compiles the kernels.
      start_period: 180s

  dashboard:
    <<: *bayestream
    # In a container it cannot listen on loopback, so it needs a token. Unless you give one, it makes one and logs it.
    entrypoint: [sh, -c]
    command:
      - |
        if [ -z "$$BAYESTREAM_DASHBOARD_TOKEN" ]; then
          export BAYESTREAM_DASHBOARD_TOKEN=$$(python -c 'import secrets; print(secrets.token_hex(16))')
          echo "sign in with any name and the password $$BAYESTREAM_DASHBOARD_TOKEN"
        fi
        exec bayestream dashboard --host 0.0.0.0
    environment:
      <<: *servers
      BAYESTREAM_DASHBOARD_TOKEN: ${BAYESTREAM_DASHBOARD_TOKEN:-}
    ports: ["127.0.0.1:8400:8400"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8400), 5)"]
      interval: 20s

volumes:
  kafka:
  redis:
  kernels:
