"""Tests that need no servers."""
