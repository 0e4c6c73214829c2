"""Users' names and values inside our sentences. They steer no terminal, reorder no line and fill no page."""

import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from markupsafe import Markup, escape

Record: TypeAlias = dict[str, Any]

LONGEST = 80  # characters of a name that are shown
CONTROL = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"  # with those that reorder text, but no newline
RIGHT_TO_LEFT = r"\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"


def printable(text: str) -> str:
    """With control characters spelled out."""
    return re.sub(CONTROL, lambda match: ascii(match[0])[1:-1], text)


def short(name: str, longest: int = LONGEST) -> str:
    """The end stays, as the columns of one survey question often differ only there."""
    return name if len(name) <= longest else f"{name[: longest * 3 // 4 - 1]}…{name[-(longest // 4) :]}"


def long_names(audit: Record) -> list[str]:
    """Of columns and groups, the longest first."""
    names = {*audit["columns"], *audit["utility"], *audit["sensitive"]}.union(*audit["roles"].values())
    for leak in audit["sensitive"].values():
        names |= {*leak["proxies"], *(group["name"] for group in leak["groups"])}
    return sorted((name for name in names if len(name) > LONGEST), key=len, reverse=True)


def shortened(text: str, names: Iterable[str]) -> str:
    for name in names:
        text = text.replace(name, short(name))
    return re.sub(rf"\S{{{2 * LONGEST},}}", lambda word: short(word[0]), text)


def as_html(text: str) -> Markup:
    """Right-to-left words are isolated, or they would draw the figures beside them into their own order.

    A flag or a date stays on one line.
    """
    words = rf"[{RIGHT_TO_LEFT}](?:[{RIGHT_TO_LEFT}\d _-]*[{RIGHT_TO_LEFT}])?\w*"
    isolated = re.sub(words, r"<bdi>\g<0></bdi>", str(escape(printable(text))))
    return Markup(re.sub(r"(?<!\S)--[a-z-]{2,20}|\b\d{4}-\d\d-\d\d\b", r'<span class="flag">\g<0></span>', isolated))


def joined(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    *first, last = names if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
