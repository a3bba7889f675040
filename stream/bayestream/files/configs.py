"""Finds a model's TOML file, and reads it into a checked Config."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from bayestream.config import Config
from bayestream.config.loading import build_config
from bayestream.errors import ConfigError
from bayestream.formats import format_of


def shipped_configs() -> dict[str, str]:
    found = (path for path in files("bayestream_configs").iterdir() if path.name.endswith(".toml"))
    return dict(sorted((path.name.removesuffix(".toml"), path.read_text("utf-8")) for path in found))


def shipped_config(name: str) -> str:
    shipped = shipped_configs()
    if name not in shipped:
        raise ConfigError(f"there is no model file or shipped model {name!r}. Shipped: {', '.join(shipped)}.")
    return shipped[name]


def is_shipped(model: str) -> bool:
    return model in shipped_configs() and not Path(model).is_file()


def load_config(model: str | Path | Mapping[str, Any] | Config) -> Config:
    """`model` is a TOML file's path, the name of a shipped model, or a dict shaped like the file."""
    if isinstance(model, Config):
        return model
    source = "config" if isinstance(model, Mapping) else str(model)
    try:
        config = build_config(model if isinstance(model, Mapping) else _read_toml(source))
        format_of(config).check()
    except UnicodeDecodeError:
        raise ConfigError(f"{source}: the file is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, OSError, RecursionError) as error:
        raise ConfigError(f"{source}: {error}") from None
    return config


def _read_toml(model: str) -> dict[str, Any]:
    path = Path(model)
    return tomllib.loads(path.read_text("utf-8-sig") if path.is_file() else shipped_config(model))
