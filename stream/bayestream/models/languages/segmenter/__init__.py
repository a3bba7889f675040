"""Splits text that has no spaces into words."""
