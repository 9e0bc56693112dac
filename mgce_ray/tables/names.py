"""One spelling for a name, whichever file or study it comes from."""

import unicodedata

# Control characters other than tab and newline. A carriage return would end a row of the CSV files that we write.
CONTROL = r"[\x00-\x08\x0b-\x1f\x7f]"
HAS_CONTROL = "holds a carriage return or another control character. Remove it."


def composed(text: str) -> str:
    """Text that looks the same is one name: an accent may follow its letter, and a pasted space be a no-break one."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
