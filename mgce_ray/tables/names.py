"""One spelling for a name, whichever file or study it comes from."""

import unicodedata

# Control characters other than tab and newline. A carriage return would end a row of the CSV files that we write.
CONTROL = r"[\x00-\x08\x0b-\x1f\x7f]"
HAS_CONTROL = "holds a carriage return or another control character. Remove it."


def composed(text: str) -> str:
    """An accent may be part of its letter or, as macOS writes it, follow it. Both look alike, so both are one name."""
    return unicodedata.normalize("NFC", text)
