"""The encoding of a log or a study file."""

import chardet

# A log has too few letters to tell one legacy code page from another, so the others are asked for by name.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def encoding_of(content: bytes) -> str | None:
    """The encoding of a text, or None if the bytes are not text."""
    return chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=2**16)["encoding"]
