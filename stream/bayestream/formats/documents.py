"""format = "mail" and "text": the value is the document, and Kafka headers say the rest."""

from bayestream.config import Config
from bayestream.errors import RecordError
from bayestream.formats.mail import MailReader
from bayestream.records import Records


class Documents:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.read_one = MailReader(config).read if config.input.format == "mail" else _read_text

    def read(self, values: list[bytes], records: Records) -> None:
        documents = []
        for index, value in enumerate(values):
            try:
                documents.append(self.read_one(value))
            except RecordError as error:
                records.reject(index, str(error))
                documents.append({})
        records.columns = {name: [found.get(name, "") for found in documents] for name in self.config.columns}


def _read_text(value: bytes) -> dict[str, str]:
    try:
        return {"text": value.decode("utf-8-sig")}
    except UnicodeDecodeError as error:
        raise RecordError(f'not UTF-8 at byte {error.start}. format = "mail" reads other charsets.') from None
