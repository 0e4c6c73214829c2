"""Fitting names and labels to what SPSS and Stata files can hold."""

import re
from collections import Counter
from dataclasses import dataclass

from veilset.data.names import unescaped, unused


@dataclass(frozen=True)
class Room:
    """The length of a field, which SPSS counts in bytes of UTF-8 and Stata mostly in characters."""

    size: int
    in_bytes: bool

    def cut(self, text: str, spare: int = 0) -> str:
        """`text`, or as many of its first characters as fit with `spare` places left over."""
        size = self.size - spare
        return text.encode()[:size].decode(errors="ignore") if self.in_bytes else text[:size]


@dataclass(frozen=True)
class Limits:
    illegal: str  # a pattern for the characters that a name cannot have
    reserved: str  # a pattern for the names that the program keeps for itself, or that start wrongly
    ignores_case: bool
    name: Room
    wording: Room
    label: Room
    title: Room

    def _key(self, name: str) -> str:
        return name.lower() if self.ignores_case else name

    def _legal(self, name: str) -> str:
        legal = re.sub(self.illegal, "_", self.name.cut(unescaped(name)))
        is_reserved = not legal or re.fullmatch(self.reserved, legal) or not (legal[0].isalpha() or legal[0] == "_")
        return self._legal(f"v{legal}") if is_reserved else legal

    def names(self, given: list[str]) -> list[str]:
        """Legal names, no two alike. A name that is legal as it stands is never taken by a changed one."""
        fitted = [self._legal(name) for name in given]
        unchanged_first = sorted(range(len(given)), key=lambda place: fitted[place] != given[place])
        taken = set[str]()
        for place in unchanged_first:
            if self._key(fitted[place]) in taken:
                numbered = f"{self.name.cut(fitted[place], spare=8)}_{place + 1}"
                fitted[place] = numbered + unused(self._key(numbered), taken).removeprefix(self._key(numbered))
            taken.add(self._key(fitted[place]))
        return fitted

    def labels(self, given: dict[str, str]) -> dict[str, str]:
        """Value labels by their codes. Those that a cut would make alike start with their code."""
        cut = {code: self.label.cut(label) for code, label in given.items()}
        originals = Counter(self.label.cut(label) for label in set(given.values()))
        return {
            code: self.label.cut(f"[{code}] {label}") if originals[label] > 1 else label for code, label in cut.items()
        }


SPSS = Limits(
    illegal=r"[^\w.@#$]|\.$",
    reserved=r"(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|_.*",
    ignores_case=True,
    name=Room(64, in_bytes=True),
    wording=Room(256, in_bytes=True),
    label=Room(120, in_bytes=True),
    title=Room(64, in_bytes=True),
)
STATA = Limits(
    illegal=r"\W",
    reserved=r"_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)|byte|double|float|if|in|int|long|str\d+|strL|using|with",
    ignores_case=False,
    name=Room(32, in_bytes=False),
    wording=Room(80, in_bytes=False),
    label=Room(32_000, in_bytes=True),
    title=Room(80, in_bytes=False),
)
