"""A model in Redis. The store moves tables, and knows no kind of model."""
