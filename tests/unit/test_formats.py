"""A format is one file."""

import pytest

from bayestream import Model, formats
from bayestream.errors import ConfigError
from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from support.configs import textbook
from support.offline import Stream

QUERY_STRINGS = """
from urllib.parse import parse_qsl, urlencode
from bayestream.formats import Format

class Query(Format):
    is_structured = True

    def reader(self):
        def read(values, records):
            rows = [dict(parse_qsl(value.decode())) for value in values]
            records.columns = {name: [row.get(name) for row in rows] for name in self.config.columns}
        return read

    def write(self, record):
        return urlencode(record).encode()

FORMAT = Query
"""
COLOURS = {"colour": {"likelihood": "categorical"}}


@pytest.fixture
def added_format(tmp_path, monkeypatch):
    (tmp_path / "query.py").write_text(QUERY_STRINGS)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    formats._formats.cache_clear()
    yield "query"
    formats._formats.cache_clear()


def test_a_new_file_is_a_format_for_configs_files_the_engine_and_model(added_format, tmp_path):
    config = textbook(COLOURS, input={"format": added_format})
    (tmp_path / "a.csv").write_text("colour,label\nred,a\nblue,b\n")
    values = [own.value for own in FileReader(load_config(config), Options(), pytest.fail).read([tmp_path / "a.csv"])]
    assert values == [b"colour=red&label=a", b"colour=blue&label=b"]
    stream, model = Stream(config), Model(config)
    stream.feed(values)
    model.learn_many([{"colour": "red"}, {"colour": "blue"}], "ab")
    assert stream.predict(b"colour=blue") == model.predict_one({"colour": "blue"}) == "b"


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("xml", "no format 'xml'. Choose from json, mail, text."),
        ("decoder", "no format 'decoder'"),
        ("mail", "mail has no column 'colour'"),
        ("text", "text has no column 'colour'"),
    ],
)
def test_a_config_must_suit_its_format(name, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load_config(textbook(COLOURS, input={"format": name}))
