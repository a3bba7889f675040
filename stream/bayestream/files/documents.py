"""The mails or texts in a file, each with the label that the options give it."""

import codecs
import io
from collections.abc import Callable, Iterator

from bayestream import limits
from bayestream.errors import RecordError
from bayestream.files.labelling import PASS_OVER, Labeller
from bayestream.files.mailboxes import HEADER, is_mbox, split_mbox, without_emlx_frame
from bayestream.files.sources import BUFFER_BYTES, InputFile, Options
from bayestream.formats.mail.binaries import binary_kind

LOOKED_AT = 2000


class Documents:
    def __init__(
        self, options: Options, labeller: Labeller, is_mail: bool, encoding: str, skip: Callable[[str], None]
    ) -> None:
        self.options, self.labeller, self.is_mail, self.encoding, self.skip = options, labeller, is_mail, encoding, skip

    def read(self, source: InputFile, file: io.BufferedReader, is_by_box: bool) -> Iterator[tuple[bytes, str | None]]:
        """`is_by_box` if all the files lie in one folder, whose name is then no label."""
        options, start = self.options, file.peek(LOOKED_AT)[:LOOKED_AT]
        format_ = options.format or source.extension
        is_box = self.is_mail and (format_ in ("mbox", "mbx") or (format_ != "eml" and is_mbox(start)))
        box, label = source.box(is_box), options.label
        if source.is_found and (not start or source.is_flagged_out or (box and self.labeller.is_unwanted(box))):
            return
        try:
            if self.encoding == "utf-8-sig" and not is_box and (kind := self._binary_kind(start)):
                raise RecordError(f"it is {kind}")
            if options.label_from_folder:
                label = self.labeller.of_place(source.folder, box, is_by_box)
        except RecordError as error:
            self.skip(str(error))
            return
        if options.label_from_folder and label == PASS_OVER:
            return
        for document in split_mbox(file, start) if is_box else self._whole(file):
            if not options.label_from_header:
                yield document, label
                continue
            try:
                stripped, own = self.labeller.of_header(document, options.label_from_header)
            except RecordError as error:
                self.skip(str(error))
            else:
                yield from [(stripped, own)] * (own != PASS_OVER)

    def _binary_kind(self, start: bytes) -> str | None:
        return None if self.is_mail and HEADER.match(start) else binary_kind(start)

    def _whole(self, file: io.BufferedReader) -> Iterator[bytes]:
        # Asking for the most at once would set aside that much memory for each small file.
        document = file.read(BUFFER_BYTES)
        document += file.read(limits.RECORD_BYTES + 1 - BUFFER_BYTES) if len(document) == BUFFER_BYTES else b""
        is_unreadable = not self.is_mail or document.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if self.encoding != "utf-8-sig" or (is_unreadable and len(document) <= limits.RECORD_BYTES):
            document = document.decode(self.encoding).encode()
        if not self.is_mail:
            yield document
        elif (mail := without_emlx_frame(document)) is not None:
            yield mail
