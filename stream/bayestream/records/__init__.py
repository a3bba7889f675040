"""A batch's messages, columns and values."""
