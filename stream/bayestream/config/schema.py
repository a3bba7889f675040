"""A model's settings. docs/configuration.md describes each one; loading.py checks them."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, field
from msgspec.structs import replace

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z", max_length=100)]
TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]+\Z", max_length=249)]
ColumnName = Annotated[str, Meta(min_length=1)]
ColumnNames = ColumnName | Annotated[list[ColumnName], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Cells = Annotated[int, Meta(ge=10, le=50_000_000)]
Amount = Annotated[float, Meta(ge=0, le=1e100)]
Positive = Annotated[float, Meta(gt=0, le=1e100)]
Order = Annotated[int, Meta(ge=1, le=6)]
Train = Literal["always", "near-error"]
Part = Literal["minute", "hour", "time", "weekday", "day", "month", "year", "date"]
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "y": 31_557_600}


class Language(NamedTuple):
    """What a language kind reads, and its tables under `counts:`."""

    feature_columns: tuple[str, ...]
    other_columns: tuple[str, ...] = ()
    tables_by_class: tuple[str, ...] = ()
    plain_tables: tuple[str, ...] = ()


LANGUAGES = {
    "tagger": Language(("words",), tables_by_class=("words", "transitions", "before", "after")),
    "segmenter": Language(("text",), plain_tables=("words", "pairs")),
    "speller": Language(("word", "text"), ("count",), plain_tables=("words", "edits", "chances")),
}


def column_names(columns: str | list[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else columns


class Input(Struct, kw_only=True):
    format: str = "json"
    label: ColumnName = "label"
    id: ColumnNames = "id"
    labels: list[str | int | bool] | None = None
    start: Literal["earliest", "latest"] = "earliest"
    topic: TopicName | None = None
    group: TopicName | None = None
    partitions: Count | None = None
    sequence: ColumnName | None = None
    tenant: ColumnName | None = None
    time: ColumnName | None = None
    outcome: ColumnName = "outcome"
    date_format: str | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    time_zone: str | None = None
    charset: str | None = None
    missing: list[str] | None = None


class Output(Struct, kw_only=True):
    topic: TopicName | None = None
    rejected_topic: TopicName | None = None
    top: Annotated[int, Meta(ge=0)] = 5
    min_probability: Annotated[float, Meta(ge=0, le=1)] = 0.0
    thresholds: dict[str, Annotated[float, Meta(ge=0, le=1)]] = {}
    reasons: Annotated[int, Meta(ge=0, le=100)] = 0


class Learning(Struct, kw_only=True):
    train: Train | None = None
    weights: Literal["fixed", "learned", "per-class"] = "learned"
    rate: Positive = 0.1
    prior: Literal["learned", "smoothed", "uniform"] | dict[str, Positive] | None = None
    outliers: Literal["keep", "ignore"] | None = None
    half_life: Annotated[str, Meta(pattern=r"^\d{1,9}(\.\d+)? ?[smhdy]\Z")] | None = None

    @property
    def ignores_outliers(self) -> bool:
        return self.outliers == "ignore" if self.outliers else self.weights != "fixed" or self.train == "near-error"

    @property
    def half_life_seconds(self) -> float:
        return float(self.half_life[:-1]) * SECONDS[self.half_life[-1]] if self.half_life else 0.0


class LateLabels(Struct, kw_only=True):
    topic: TopicName | None = None
    window_days: Positive = 7.0
    window_records: Annotated[int, Meta(ge=0, le=100_000_000)] = 2_000_000
    wait_seconds: Amount = 30.0


class Limits(Struct, kw_only=True):
    classes: Annotated[int, Meta(ge=2, le=2000)] = 250
    cells: Cells = 1_000_000
    sequences: Count = 100_000
    sequence_days: Positive = 30.0


class Field(Struct, kw_only=True):
    """A setting left as None gets its default, which depends on the others, when the config is read."""

    likelihood: Literal["multinomial", "bernoulli", "complement", "categorical", "gaussian", "ngram", "recent"]
    column: ColumnNames = ""

    alpha: Amount | None = None
    shrink: Positive | None = None
    train: Train | None = None
    margin: Amount = 2.0
    scale: Literal["none", "mean"] | None = None
    binarize: float = 0.0
    given: list[str] = []
    back_off: Positive = 10.0
    max_cells: Cells | None = None
    when_full: Literal["prune", "clear"] = "prune"

    memory: Annotated[float, Meta(ge=0.1, le=1e6)] = 20.0

    part: Part | None = None
    date_format: str | None = None
    bins: list[float] | None = None
    cell: Positive | None = None
    placeholders: list[float] = []
    contains: str | None = None

    split: Literal["words", "characters", "runs", "none"] | None = None
    ngrams: Order = 1
    character_ngrams: Order = 2
    order: Order = 2
    symbols: bool = False
    lowercase: bool = True
    min_length: Count = 1
    stop_words: list[str] = []
    negation: list[str] = []
    first_bytes: Annotated[int, Meta(ge=1, le=1_000_000)] = 100_000
    repeats: Literal["always", "once", "once-when-scoring", "log"] | None = None
    tfidf: bool = False
    normalize: bool = False

    @property
    def columns(self) -> list[str]:
        return column_names(self.column)


class Hypothesis(Struct, kw_only=True):
    outcomes: dict[str, Amount]
    prior: Amount | None = None


class Config(Struct, kw_only=True):
    name: Name
    kind: Literal["classifier", "hypotheses", "tagger", "segmenter", "speller"] = "classifier"
    input: Input = field(default_factory=Input)
    output: Output = field(default_factory=Output)
    learning: Learning = field(default_factory=Learning)
    labels: LateLabels = field(default_factory=LateLabels)
    limits: Limits = field(default_factory=Limits)
    fields: dict[str, Field] = {}
    hypotheses: dict[str, Hypothesis] = {}

    @property
    def events_topic(self) -> str:
        return self.input.topic or f"{self.name}.events"

    @property
    def predictions_topic(self) -> str:
        return self.output.topic or f"{self.name}.predictions"

    @property
    def rejected_topic(self) -> str:
        return self.output.rejected_topic or f"{self.name}.rejected"

    @property
    def has_ledger(self) -> bool:
        return self.kind == "classifier" and self.labels.window_records > 0

    @property
    def labels_topic(self) -> str:
        return self.labels.topic or f"{self.name}.labels"

    @property
    def bookmarks_topic(self) -> str:
        return f"{self.name}.bookmarks"

    @property
    def group(self) -> str:
        return self.input.group or f"bayestream.{self.name}"

    @property
    def feature_columns(self) -> list[str]:
        """The columns that hold evidence. A record must have at least one."""
        if self.kind == "hypotheses":
            return [self.input.outcome]
        if self.kind in LANGUAGES:
            return [*LANGUAGES[self.kind].feature_columns]
        return list(dict.fromkeys(column for field in self.fields.values() for column in field.columns))

    @property
    def columns(self) -> list[str]:
        settings = self.input
        others = [settings.label, *column_names(settings.id), settings.sequence, settings.tenant, settings.time]
        others += LANGUAGES[self.kind].other_columns if self.kind in LANGUAGES else ()
        return list(dict.fromkeys(filter(None, [*self.feature_columns, *others])))

    @property
    def count_tables(self) -> tuple[list[str], list[str]]:
        """The names under `counts:` that have a hash for each class, and those that are one hash."""
        if language := LANGUAGES.get(self.kind):
            return [*language.tables_by_class], [*language.plain_tables]
        return [*self.fields], []

    def without_ledger(self) -> "Config":
        return replace(self, labels=replace(self.labels, window_records=0))

    def with_meaning_of(self, stored: "Config") -> "Config":
        """These settings, as far as they give the counts of `stored` the meaning that they have."""
        ours, theirs = _input_meaning(self.input), _input_meaning(stored.input)
        moved = (key for key in _INPUT_MEANING if ours.get(f"input.{key}") != theirs.get(f"input.{key}"))
        settings = replace(self.input, **{key: getattr(stored.input, key) for key in moved})
        fields = {
            name: self.fields[name]
            if name in self.fields and _meaning_of(name, self.fields[name]) == _meaning_of(name, own)
            else own
            for name, own in stored.fields.items()
        }
        learning = replace(self.learning, half_life=stored.learning.half_life)
        return replace(
            self, kind=stored.kind, input=settings, learning=learning, fields=fields, hypotheses=stored.hypotheses
        )

    def meaning(self) -> dict[str, Any]:
        """The settings that give stored counts their meaning. The others may change between runs."""
        settings: dict[str, Any] = {"kind": self.kind}
        settings |= _input_meaning(self.input)
        if self.learning.half_life:
            settings["learning.half_life"] = self.learning.half_life_seconds
        for name, field_ in self.fields.items():
            settings |= _meaning_of(name, field_)
        for name, hypothesis in self.hypotheses.items():
            settings[f"hypotheses.{name}.outcomes"] = dict(sorted(hypothesis.outcomes.items()))
        return settings


_INPUT_MEANING = (
    "format",
    "label",
    "sequence",
    "tenant",
    "time",
    "outcome",
    "date_format",
    "date_order",
    "time_zone",
    "charset",
)
_FIELD_MEANING = (
    *("column", "train", "binarize", "given", "part", "date_format", "bins", "cell", "contains", "split"),
    *("ngrams", "character_ngrams", "symbols", "lowercase", "min_length", "stop_words", "negation"),
    *("repeats", "tfidf", "normalize", "order"),
)


def _input_meaning(settings: Input) -> dict[str, Any]:
    # Detection finds this charset too, so counts made under the one hold under the other.
    return _changed(
        "input", replace(settings, charset=None) if settings.charset == "gb18030" else settings, _INPUT_MEANING
    )


def _meaning_of(name: str, field_: Field) -> dict[str, Any]:
    settings = {f"fields.{name}.likelihood": field_.likelihood} | _changed(f"fields.{name}", field_, _FIELD_MEANING)
    # Scoring a repeated word once learns the same counts as scoring it each time.
    return settings | ({f"fields.{name}.repeats": "always"} if field_.repeats == "once-when-scoring" else {})


def _changed(path: str, section: Input | Field, keys: tuple[str, ...]) -> dict[str, Any]:
    """Only what differs from the default, so that a setting added in a later release changes nothing."""
    plain = Input() if isinstance(section, Input) else Field(likelihood="multinomial")
    values = {key: getattr(section, key) for key in keys}
    return {f"{path}.{key}": value for key, value in values.items() if value != getattr(plain, key)}
