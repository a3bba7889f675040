"""The kinds that read language, a folder each, and what they share."""
