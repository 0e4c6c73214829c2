"""Numbers as people write them: decimal commas, thousands separators and exponents."""

import polars as pl

from veilset.errors import InputError

_GROUPED = r"[1-9]\d{{0,2}}([{0} '’]\d{{3}})+"
PATTERNS = {
    mark: rf"(?i)^[-+]?(((\d+|{_GROUPED.format(other)})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    for mark, other in ((".", ","), (",", "."))
}


def _signed(text: pl.Series) -> pl.Series:
    return text.str.replace("−", "-", literal=True)


def fits(text: pl.Series, mark: str) -> pl.Series:
    return _signed(text).str.contains(PATTERNS[mark])


def is_number(text: pl.Series) -> pl.Series:
    return fits(text, ".") | fits(text, ",")


def parse(text: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is no number under this decimal mark."""
    bare = _signed(text).str.replace_all(f"[{',' if mark == '.' else '.'} '’]", "").str.replace(",", ".", literal=True)
    return bare.set(~fits(text, mark).fill_null(False), None).cast(pl.Float64, strict=False)


def shown_marks(text: pl.Series) -> set[str]:
    """The decimal marks that some cell proves: 1,5 proves the comma, while 1,500 proves nothing."""
    point, comma = fits(text, "."), fits(text, ",")
    return {mark for mark, proof in ((".", point & ~comma), (",", comma & ~point)) if proof.any()}


def decimal_mark(text: pl.Series, elsewhere: set[str]) -> str:
    """The column's own proof, or else that of the other columns. Stops where two readings remain."""
    own = shown_marks(text)
    if len(own) == 2:
        raise InputError(
            f"Column '{text.name}' mixes decimal points and decimal commas. Write all its numbers one way."
        )
    if own or len(elsewhere) == 1:
        return next(iter(own or elsewhere))
    doubtful = text.str.contains(",", literal=True) & is_number(text)
    if not doubtful.any() and (text.str.contains(r"^-?\d{1,3}$").any() or "," in elsewhere):
        # 1.250 beside a bare 980 reads as well with a thousands point as with a decimal point.
        doubtful = text.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$")
    if doubtful.any():
        raise InputError(
            f"Column '{text.name}' has numbers written like 1,250 or 1.250 (first in row {doubtful.arg_true()[0] + 1}"
            "), which can mean thousands or decimals. Pass --decimal . or --decimal , to name the decimal mark."
        )
    return "."
