"""The shipped models, as TOML files."""
