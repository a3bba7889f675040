"""format = "text": the value is a UTF-8 document."""

from typing import TYPE_CHECKING

from bayestream.formats import Format, ReadValues

if TYPE_CHECKING:
    from bayestream.records.batch import Records


class Text(Format):
    def check(self) -> None:
        super().check()
        for column in self.config.feature_columns:
            if column != "text":
                raise ValueError(f'text has no column {column!r}. Set column = "text".')

    def reader(self) -> ReadValues:
        return self._read

    def _read(self, values: list[bytes], records: "Records") -> None:
        records.columns = {name: [""] * len(values) for name in self.config.columns}
        for index, value in enumerate(values):
            try:
                records.columns["text"][index] = value.decode("utf-8-sig")
            except UnicodeDecodeError as error:
                records.reject(index, f'not UTF-8 at byte {error.start}. format = "mail" reads other charsets.')


FORMAT = Text
