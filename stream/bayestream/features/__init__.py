"""Columns to tokens."""
