"""Names the characters that word processors and web pages put in place of plain ones."""

import re
import unicodedata
from typing import NamedTuple

# Strings and comments come first, so that whatever they hold is passed over.
_TOKENS = re.compile(
    r"""
    \#[^\n]*
    | (?P<triple>'{3}|"{3}) (?:\\.|[^\\])*? (?P=triple)
    | (?P<quote>['"]) (?:\\.|[^\\\n])*? (?P=quote)
    | (?P<stray>[^\t\n\f\r -~])
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTES = re.compile("QUOTATION|APOSTROPHE|PRIME|ACUTE ACCENT")


class Stray(NamedTuple):
    """A character that gin cannot read: its line, and what to tell the user."""

    line: int
    problem: str


def first_stray(text: str) -> Stray | None:
    """The first such character outside strings and comments. Letters of any script may be names."""
    for token in _TOKENS.finditer(text):
        if (character := token["stray"]) and not _is_letter(character):
            start = token.start()
            column = start - text.rfind("\n", 0, start)
            name = unicodedata.name(character, "a control character").lower()
            return Stray(
                text.count("\n", 0, start) + 1,
                f"Character {column} of this line is U+{ord(character):04X} ({name}), which gin "
                f"cannot read. {_advice(character)}",
            )
    return None


def _is_letter(character: str) -> bool:
    is_plain = not unicodedata.normalize("NFKC", character).isascii()
    return is_plain and unicodedata.category(character) in ("Lu", "Ll", "Lt", "Lo")


def _advice(character: str) -> str:
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    plain = unicodedata.normalize("NFKC", character)
    if _QUOTES.search(name):
        return "Type a straight quote, ' or \", at both ends of the text."
    if category == "Zs":
        return "Type an ordinary space instead."
    if category in ("Zl", "Zp") or character == "\x85":
        return "Type an ordinary line break instead."
    if category in ("Cf", "Cc", "Mn"):
        return "It is invisible: delete it, or type the line again."
    if category == "Pd" or "MINUS SIGN" in name:
        return "Type a plain - instead."
    if plain.isascii() and category != "No":
        return f"Type a plain {plain} instead."
    return "Remove it, or put it in quotes if it is text."
