"""A model's settings, and how to reach its servers."""

from bayestream.config.schema import (
    LANGUAGES,
    Config,
    Field,
    Hypothesis,
    Input,
    LateLabels,
    Learning,
    Limits,
    Output,
    column_names,
)

__all__ = [
    "LANGUAGES",
    "Config",
    "Field",
    "Hypothesis",
    "Input",
    "LateLabels",
    "Learning",
    "Limits",
    "Output",
    "column_names",
]
