"""The live page, its JSON and Prometheus's /metrics. Nothing here writes to Kafka or Redis."""
