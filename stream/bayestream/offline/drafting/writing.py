"""Sets a draft out as TOML."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

from bayestream.files.configs import shipped_configs
from bayestream.offline.drafting.proposals import Proposal
from bayestream.offline.drafting.search import Result
from bayestream.offline.drafting.survey import Survey

# More columns than this that are left out for one reason share a comment.
LISTED = 10


def model_name(name: str | None, path: Path) -> str:
    model = re.sub(r"[^A-Za-z0-9_.-]+", "-", name or path.name.partition(".")[0]).strip("-_.")[:100] or "model"
    # Under a shipped model's name it would share that one's topics and keys.
    return f"my-{model}" if not name and model in shipped_configs() else model


def written(name: str, survey: Survey, result: Result) -> str:
    lines = _comment(f"{result.summary} Take out any column that is not known when a prediction is needed.")
    lines += [*_settings({"name": name, "kind": "classifier"}), "", *_comment(survey.id_comment)]
    lines += ["[input]", *_settings(survey.input), "", "[learning]", *_settings(result.learning)]
    reasons = Counter(own.comment for own in (*result.dropped, *survey.left_out))
    left_out = [own for own in (*result.dropped, *survey.left_out) if reasons[own.comment] <= LISTED]
    keys, said = _keys([*result.kept, *left_out]), set[str]()
    for number, (key, field) in enumerate(zip(keys, [*result.kept, *left_out], strict=True)):
        given = {"given": [keys[result.kept.index(field.parent)]]} if field.parent else {}
        section = [f"[fields.{key if key.isascii() else _toml(key)}]", *_settings(field.settings | given)]
        lines += ["", *_comment("" if field.comment in said else field.comment)]
        lines += section if number < len(result.kept) else [f"# {line}" for line in section]
        said |= {field.comment} if field.settings["likelihood"] == "recent" else set()
    for reason in (own for own, times in reasons.items() if times > LISTED):
        names = (own.columns[0] for own in (*result.dropped, *survey.left_out) if own.comment == reason)
        lines += ["", *_comment(f"{reason} That holds for each of these columns: {', '.join(names)}")]
    return "\n".join(lines)


def _keys(fields: list[Proposal]) -> list[str]:
    keys = ["prior", "tenant"]
    for field in fields:
        stem = re.sub(r"\W+", "_", field.name.lower()).strip("_") or "field"
        keys.append(next(key for key in chain([stem], (f"{stem}_{number}" for number in count(2))) if key not in keys))
    return keys[2:]


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(re.sub(r"[\0-\x1f\x7f-\x9f]", " ", text), 118)]


def _settings(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in settings.items()]


def _toml(value: Any) -> str:
    """These values are spelled the same in JSON."""
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
