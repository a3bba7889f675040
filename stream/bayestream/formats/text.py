"""format = "text": the value is a UTF-8 document."""

from bayestream.config import Config
from bayestream.records import Records


class TextFormat:
    def __init__(self, config: Config) -> None:
        self.config = config

    def read(self, values: list[bytes], records: Records) -> None:
        records.columns = {name: [""] * len(values) for name in self.config.columns}
        for index, value in enumerate(values):
            try:
                records.columns["text"][index] = value.decode("utf-8-sig")
            except UnicodeDecodeError as error:
                records.reject(index, f'not UTF-8 at byte {error.start}. format = "mail" reads other charsets.')
