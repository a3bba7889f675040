"""A model on its Kafka and Redis."""
