"""De-identification marks: MIMIC-III's `[** **]` and MIMIC-IV's `___`."""

import re

MARK = re.compile(r"\[\*\*(?:(?!\[\*\*).){0,200}?\*\*\]|(?<!_)(?:___)+(?!_)", re.DOTALL)


def strip_marks(text: str) -> str:
    """Remove marks and close the gaps. A mark inside a word leaves no space: `a[** Location **]e` is `ae`."""
    if "[**" not in text and "___" not in text:
        return text
    cleaned, found = MARK.subn("", text)
    return " ".join(cleaned.split()) if found else text
