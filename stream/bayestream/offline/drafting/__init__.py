"""Drafts a classifier's config from a sample of a table.

`sample` reads it, `survey` works out what each column is, `search` tries fields on it, and `writing` sets
out the result.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bayestream.errors import ConfigError
from bayestream.files.sources import Options
from bayestream.offline.drafting.sample import read_sample
from bayestream.offline.drafting.search import Search
from bayestream.offline.drafting.survey import Survey
from bayestream.offline.drafting.writing import model_name, written


class Draft(NamedTuple):
    text: str
    # For the user to read at once: what was left out as a leak, what is in doubt, and the score.
    remarks: list[str]


def draft_config(
    path: Path,
    label: str | None,
    name: str | None,
    options: Options,
    on_skip: Callable[[str], None],
    on_progress: Callable[[int], None] = lambda _: None,
) -> Draft:
    if not label:
        raise ConfigError("--from needs --label, the column to predict.")
    sample = read_sample(path, label, options, on_skip)
    survey = Survey(sample)
    result = Search(survey, on_progress).run()
    left_out = [*result.dropped, *survey.left_out]
    if not result.kept:
        reasons = " ".join(f"{own.columns[0]}: {own.comment}" for own in left_out[:5])
        raise ConfigError(f"no column of {path} can serve to predict {label}. {reasons}".strip())
    alarming = [own for own in (*left_out, *result.kept) if own.is_alarming]
    remarks = [*dict.fromkeys(f"{own.columns[0]}: {own.comment}" for own in alarming), result.summary]
    return Draft(written(model_name(name, path), survey, result), remarks)
