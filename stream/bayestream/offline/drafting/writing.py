"""Sets a draft out as TOML."""

import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bayestream.files.configs import shipped_configs
from bayestream.offline.drafting.search import Result
from bayestream.offline.drafting.survey import Survey


def model_name(name: str | None, path: Path) -> str:
    model = re.sub(r"[^A-Za-z0-9_.-]+", "-", name or path.name.partition(".")[0]).strip("-_.")[:100] or "model"
    # Under a shipped model's name it would share that one's topics and keys.
    return f"my-{model}" if not name and model in shipped_configs() else model


def written(name: str, survey: Survey, result: Result) -> str:
    lines = _comment(f"{result.summary} Take out any column that is not known when a prediction is needed.")
    lines += [*_settings({"name": name, "kind": "classifier"}), "", *_comment(survey.id_comment)]
    lines += ["[input]", *_settings(survey.input), "", "[learning]", *_settings(result.learning)]
    keys, taken, said = list[str](), {"prior", "tenant"}, set[str]()
    for number, field in enumerate([*result.kept, *result.dropped, *survey.left_out]):
        key = stem = re.sub(r"\W+", "_", field.name.lower()).strip("_") or "field"
        while key in taken:
            key = f"{stem}_{sum(own.startswith(stem) for own in taken) + 1}" if key == stem else f"{key}_"
        keys.append(key)
        taken.add(key)
        given = {"given": [keys[result.kept.index(field.parent)]]} if field.parent else {}
        section = [f"[fields.{key if key.isascii() else _toml(key)}]", *_settings(field.settings | given)]
        is_kept = number < len(result.kept)
        lines += ["", *_comment("" if is_kept and field.comment in said else field.comment)]
        lines += section if is_kept else [f"# {line}" for line in section]
        said |= {field.comment} if field.settings["likelihood"] == "recent" else set()
    return "\n".join(lines)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(re.sub(r"[\0-\x1f\x7f-\x9f]", " ", text), 118)]


def _settings(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in settings.items()]


def _toml(value: Any) -> str:
    """These values are spelled the same in JSON."""
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
