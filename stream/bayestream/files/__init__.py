"""Files as people have them, read as the messages that `send` would produce."""

from bayestream.files.reader import FileReader
from bayestream.files.sources import Options

__all__ = ["FileReader", "Options"]
