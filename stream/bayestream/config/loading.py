"""Turns the tables of a model's TOML file into a checked Config, with every default filled in."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from bayestream import limits
from bayestream.config import LANGUAGES, Config, Field, Hypothesis, Input, LateLabels, Learning, Limits, Output
from bayestream.config.names import folded, name_of

Section = TypeVar("Section", bound=msgspec.Struct)

SECTIONS: dict[str, Any] = {
    "input": Input,
    "output": Output,
    "learning": Learning,
    "labels": LateLabels,
    "limits": Limits,
}
NAMED_SECTIONS: dict[str, Any] = {"fields": Field, "hypotheses": Hypothesis}
MAX_FIELDS = 1000
SHAPES = {
    "name": "use letters, digits, dots, hyphens and underscores, and start with a letter or digit",
    "half_life": 'give a number and one of s, m, h, d or y, as in "90d"',
}
RUN_BYTES = 4
SHRINK = {"categorical": 30.0, "multinomial": 2.0}

DERIVED_KEYS = {"part", "bins", "cell", "contains"}
TEXT_KEYS = {
    *("ngrams", "character_ngrams", "symbols", "lowercase", "min_length", "stop_words", "negation"),
    "first_bytes",
}
# Each goes with one of the above.
DERIVING_KEYS = {"date_format": "part", "placeholders": "cell"}
VALUE_KEYS = DERIVED_KEYS | {*DERIVING_KEYS}
COUNT_KEYS = {"alpha", "train", "margin", "back_off", "max_cells"} | VALUE_KEYS
BAG_KEYS = COUNT_KEYS | TEXT_KEYS | {"split", "scale"}
LIKELIHOOD_KEYS = {
    "multinomial": BAG_KEYS | {"shrink", "repeats", "tfidf", "normalize"},
    "complement": BAG_KEYS | {"repeats", "tfidf", "normalize"},
    "bernoulli": BAG_KEYS | {"binarize"},
    "categorical": COUNT_KEYS | {"when_full", "shrink", "given"},
    "gaussian": set(),
    "recent": VALUE_KEYS | {"memory"},
    "ngram": (BAG_KEYS - VALUE_KEYS - {"ngrams", "character_ngrams", "negation"}) | {"order"},
}


def build_config(document: Mapping[str, Any]) -> Config:
    """Raises ValueError. What depends on the input's format is checked by the format."""
    for key, section in SECTIONS.items():
        _convert(document.get(key, {}), section, key)
    for key, named_section in NAMED_SECTIONS.items():
        named = document.get(key)
        for name, table in named.items() if isinstance(named, Mapping) else ():
            _convert(table, named_section, f"{key}.{name}")
    config = _convert(document, Config, "")

    _resolve_labels(config)
    for key, kind in (("fields", "classifier"), ("learning", "classifier"), ("hypotheses", "hypotheses")):
        _require(config.kind == kind or key not in document, f'[{key}] needs kind = "{kind}"')
    if config.kind == "hypotheses":
        _resolve_hypotheses(config)
    elif config.kind in LANGUAGES:
        _check_language(config)
    else:
        _resolve_classifier(config, document.get("fields", {}))
    _check_input(config)
    _check_thresholds(config)
    return config


def _convert(table: Any, section: type[Section], path: str) -> Section:
    prefix = f"{path}." if path else ""
    for key in table if isinstance(table, Mapping) else ():
        if key not in section.__struct_fields__:
            nearest = _nearest(str(key), section.__struct_fields__)
            raise ValueError(f"unknown key {prefix}{key}. The nearest valid one is {prefix}{nearest}.")
    try:
        return msgspec.convert(table, section)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        key = place.rstrip("`")
        if "regex" in problem:
            problem = SHAPES.get(key, "use letters, digits, dots, hyphens and underscores")
        choices = re.findall(r"'([a-z-]+)'", str(section.__annotations__.get(key, "")))
        advice = f". Choose from {', '.join(choices)}." if "enum" in problem and choices else ""
        raise ValueError(f"{(prefix + key).rstrip('.') or 'top level'}: {problem}{advice}") from None


def _nearest(word: str, choices: Collection[str]) -> str:
    return difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0)[0]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _resolve_labels(config: Config) -> None:
    if config.input.labels is not None:
        labels = [name_of(label) for label in config.input.labels]
        distinct = len({*labels} - {""})
        _require(distinct == len(labels) >= 2, "input.labels needs two or more different labels")
        _require(distinct <= config.limits.classes, "input.labels has more labels than limits.classes")
        config.input.labels = [*labels]


def _check_input(config: Config) -> None:
    settings = config.input
    topics = [
        config.events_topic,
        config.labels_topic,
        config.predictions_topic,
        config.rejected_topic,
        config.bookmarks_topic,
    ]
    _require(
        len(set(topics)) == len(topics), "the input, labels, output, rejected and bookmarks topics must all differ"
    )
    _require(settings.label not in config.feature_columns, f"the label {settings.label!r} is also a feature")
    try:
        b"text".decode(settings.charset or "utf-8", "replace")
        ZoneInfo(settings.time_zone or "UTC")
    except (LookupError, ValueError, OSError) as error:
        raise ValueError(f"input.charset or input.time_zone: {error}") from None


def _check_thresholds(config: Config) -> None:
    allowed = [folded(str(label)) for label in config.input.labels or ()]
    for label in config.output.thresholds if allowed else ():
        _require(folded(name_of(label)) in allowed, f"output.thresholds: {label!r} is not one of the model's labels")


def _check_language(config: Config) -> None:
    settings = config.input
    unused = {f"input.{key}": getattr(settings, key) for key in ("sequence", "tenant", "time")}
    unused |= {f"output.{key}": getattr(config.output, key) for key in ("min_probability", "thresholds", "reasons")}
    unused["input.labels"] = config.kind != "tagger" and settings.labels
    for key, value in unused.items():
        _require(not value, f"a {config.kind} has no {key}")


def _resolve_hypotheses(config: Config) -> None:
    hypotheses = config.hypotheses
    _require(2 <= len(hypotheses) <= config.limits.classes, "give from 2 to limits.classes [hypotheses.NAME]")
    given = {name: h.prior for name, h in hypotheses.items() if h.prior is not None}
    _require(len(given) in (0, len(hypotheses)), "give a prior for every hypothesis, or for none")
    priors = _probabilities(given or dict.fromkeys(hypotheses, 1.0), "the priors")
    for name, hypothesis in hypotheses.items():
        _require(name and name_of(name) == name, f"{name!r} cannot name a hypothesis")
        hypothesis.prior = priors[name]
        hypothesis.outcomes = _probabilities(hypothesis.outcomes, f"hypotheses.{name}.outcomes")
    _require(not (config.input.tenant or config.input.time), "input.tenant and input.time need a classifier")
    config.input.labels = [*hypotheses]


def _probabilities(weights: dict[str, float], what: str) -> dict[str, float]:
    total = sum(weights.values())
    are_counts = total > 0 and all(weight.is_integer() for weight in weights.values())
    _require(are_counts or abs(total - 1) < 0.011, f"{what} must add up to 1, or be whole numbers")
    # Left alone when they do add up, so that reading a config twice gives the same numbers.
    return weights if abs(total - 1) < 1e-12 else {name: weight / total for name, weight in weights.items()}


def _resolve_classifier(config: Config, written: Mapping[str, Mapping[str, Any]]) -> None:
    _require(0 < len(config.fields) <= MAX_FIELDS, f"a classifier needs from 1 to {MAX_FIELDS} [fields.NAME]")
    learning = config.learning
    _require(not learning.half_life or learning.half_life_seconds >= 1, "learning.half_life is under 1s")
    _require(learning.half_life or not config.input.time, "input.time needs learning.half_life")
    if isinstance(learning.prior, dict):
        learning.prior = _probabilities(learning.prior, "learning.prior")
        config.input.labels = config.input.labels or [*learning.prior]
        _require({*config.input.labels} == {*learning.prior}, "learning.prior must name each of input.labels")
    elif learning.prior is None:
        only_complement = all(field.likelihood == "complement" for field in config.fields.values())
        learning.prior = "uniform" if only_complement else "learned"
    for name, field in config.fields.items():
        _require(name and ":" not in name and name not in ("prior", "tenant"), f"{name!r} cannot name a field")
        try:
            _check_field(field, set(written[name]))
        except ValueError as error:
            raise ValueError(f"fields.{name}: {error}") from None
        field.column = field.column or name
        _fill_field(field, learning)
        for parent in field.given:
            other = config.fields.get(parent)
            is_valid = other and parent != name and other.likelihood == "categorical"
            _require(is_valid, f"fields.{name}.given: {parent!r} is not another categorical field")
    _require_no_cycle(config.fields)
    near_error = sum(field.train == "near-error" for field in config.fields.values())
    _require(near_error <= limits.NEAR_ERROR_FIELDS, f"at most {limits.NEAR_ERROR_FIELDS} fields may be near-error")


def _check_field(field: Field, keys: set[str]) -> None:
    unused = keys - LIKELIHOOD_KEYS[field.likelihood] - {"likelihood", "column"}
    _require(not unused, f"a {field.likelihood} field has no {', '.join(sorted(unused))}")
    derived = keys & DERIVED_KEYS
    _require(len(derived) < 2, f"choose one of {', '.join(sorted(derived))}")
    for key, needed in DERIVING_KEYS.items():
        _require(key not in keys or needed in keys, f"{key} needs {needed}")
    if derived or field.split == "none":
        unused = keys & TEXT_KEYS | ({"split"} if field.split not in (None, "none") else set())
        _require(not unused, f"{', '.join(sorted(unused))} applies only to text that is split")
    _require(not {"alpha", "shrink"} <= keys, "choose one of alpha, shrink")
    _require(field.likelihood != "gaussian" or len(field.columns) == 1, "a gaussian field has one column")
    _require(
        field.likelihood != "ngram" or field.split not in ("runs", "none"),
        "an ngram field is split into words or characters",
    )
    for_words = keys & {"character_ngrams", "symbols", "min_length", "stop_words", "negation"}
    _require(
        field.split != "runs" or not for_words, f"text that is split into runs has no {', '.join(sorted(for_words))}"
    )
    _require(not field.cell or len(field.columns) <= 2, "a cell has one column or two")
    is_small = (field.max_cells or math.inf) <= limits.CLEARED_CELLS
    _require(
        is_small or field.when_full != "clear", f"to be cleared, it needs max_cells of {limits.CLEARED_CELLS} or less"
    )
    if field.bins is not None:
        _require(field.bins and field.bins == sorted(set(field.bins)), "bins must be rising numbers")
        _require(all(abs(edge) < math.inf for edge in field.bins), "bins must be finite")


def _fill_field(field: Field, learning: Learning) -> None:
    """With train = "always" and weights = "fixed", the defaults are the textbook's."""
    is_derived = any(getattr(field, key) is not None for key in DERIVED_KEYS)
    if field.split is None:
        field.split = "none" if is_derived or field.likelihood in ("categorical", "gaussian", "recent") else "words"
    if field.split == "runs" and field.ngrams == 1:
        field.ngrams = RUN_BYTES
    if field.likelihood in ("gaussian", "recent"):
        field.train = "always"
    elif field.train is None:
        suits_near_error = field.likelihood == "multinomial" and field.split != "none"
        field.train = learning.train or ("near-error" if suits_near_error else "always")
    is_textbook = field.train == "always" and learning.weights == "fixed"
    field.repeats = field.repeats or ("always" if field.train == "always" else "once")
    field.scale = field.scale or ("none" if is_textbook or field.normalize or field.split == "none" else "mean")
    if field.alpha is None and not is_textbook:
        field.shrink = field.shrink or SHRINK.get(field.likelihood)
    field.alpha = 1.0 if field.alpha is None else field.alpha


def _require_no_cycle(fields: Mapping[str, Field]) -> None:
    try:
        TopologicalSorter({name: field.given for name, field in fields.items()}).prepare()
    except CycleError as error:
        raise ValueError(f"fields are given one another in a circle: {', '.join(error.args[1])}") from None
