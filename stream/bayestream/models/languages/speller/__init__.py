"""Corrects the spelling of a word."""
