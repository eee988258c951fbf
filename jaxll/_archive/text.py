"""Bytes into text, for every text file that users give us."""


def decode_text(raw: bytes, encoding: str | None = None) -> str:
    """Return a whole file's text, without its byte-order mark. Line endings stay as they are."""
    # Not a statistical detector: a table has too few letters for one.
    from bs4 import UnicodeDammit

    if encoding is not None:
        return raw.decode(encoding).removeprefix("\ufeff")
    if not raw:
        return ""
    return UnicodeDammit(raw, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
