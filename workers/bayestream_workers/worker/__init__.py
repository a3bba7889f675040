"""The consume loop. docs/architecture.md explains its protocol."""
