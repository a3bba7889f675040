"""Tells a file that is no text by its first bytes."""

import codecs

SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an Outlook .msg or an Office file: save the mail as .eml",
    b"!BDN": "an Outlook .pst: export it as mbox, as readpst does",
    b"\x78\x9f\x3e\x22": "an Outlook winmail.dat: save the whole mail as .eml",
    b"\xcf\xad\x12\xfe": "an Outlook Express .dbx: export it as mbox",
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive, such as Outlook's .olm: unpack it, or export it as mbox",
    b"\x1f\x8b\x08": "gzipped: give it a name that ends in .gz",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"GIF87a": "an image",
    b"GIF89a": "an image",
}
LOOKED_AT = 2000
NOT_CONTROLS = bytes(range(7, 256)).translate(None, bytes([*range(14, 26), *range(28, 32)]))


def binary_kind(content: bytes) -> str | None:
    """What it is, and what to do about it."""
    start = content[:LOOKED_AT]
    if start.startswith(tuple(SIGNATURES)):
        return next(kind for signature, kind in SIGNATURES.items() if start.startswith(signature))
    is_binary = len(start.translate(None, NOT_CONTROLS)) > 1 + len(start) // 50
    return "a binary file" if is_binary and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
