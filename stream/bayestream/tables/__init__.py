"""Mergeable statistics, and the changes that carry them between workers and Redis."""
