"""Configs as dicts."""

import tomllib

from bayestream.files.configs import shipped_config

TEXTBOOK = {"train": "always", "weights": "fixed"}


def merged(config, changes):
    config = tomllib.loads(shipped_config(config)) if isinstance(config, str) else dict(config)
    for key, value in changes.items():
        config[key] = merged(config.get(key, {}), value) if isinstance(value, dict) else value
    return config


def textbook(fields, **sections):
    return merged({"name": "test", "learning": TEXTBOOK, "output": {"top": 0}, "fields": fields}, sections)
