"""Tests on real Kafka and Redis, and of the command line."""
