"""Numbers as people write them: decimal commas, thousands separators, exponents, currencies and percent signs."""

from collections.abc import Collection

import polars as pl

from veilset.data.types.text import NO_NUMBER, tidy
from veilset.errors import InputError

_GROUPED = r"[1-9]\d{{0,2}}([{0} '’]\d{{3}})+"
PATTERNS = {
    mark: rf"(?i)^[-+]?(((\d+|{_GROUPED.format(other)})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    for mark, other in ((".", ","), (",", "."))
}
CURRENCY = (
    r"(?:US|[ACRS]|AU|CA|NZ|HK|MX|NT)?\p{Sc}|kr\.?|zł|Kč|Ft|Fr\.|Rs\.|Rp|円|元|"
    "USD|EUR|GBP|CHF|JPY|CAD|AUD|NZD|INR|CNY|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW|TRY"
)
UNIT = rf"{CURRENCY}|%"
ANY_UNIT = rf"{UNIT}|\p{{L}}{{1,5}}"
POINT_OR_THOUSANDS = r"^[-+−]?[1-9]\d{0,2}\.\d{3}$"
EXACT_DIGITS = 15  # a float holds every whole number of this many digits


def _signed(text: pl.Series) -> pl.Series:
    return text.str.replace("−", "-", literal=True)


def fits(text: pl.Series, mark: str) -> pl.Series:
    """Which cells are numbers, if `mark` is the decimal mark."""
    return _signed(text).str.contains(PATTERNS[mark])


def is_number(text: pl.Series) -> pl.Series:
    return fits(text, ".") | fits(text, ",")


def parse(text: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is no number under this decimal mark."""
    bare = _signed(text).str.replace_all(f"[{',' if mark == '.' else '.'} '’]", "").str.replace(",", ".", literal=True)
    return bare.set(~fits(text, mark).fill_null(False), None).cast(pl.Float64, strict=False)


def without_unit(text: pl.Series, units: str = UNIT) -> tuple[pl.Series, str]:
    """The cells without the one unit that they carry, and that unit. Cells of several units keep them."""
    before, after = rf"^([-+−(]?)(?<unit>{UNIT}) ?([-+−(]?[\d.,])", rf"([\d)]) ?(?<unit>{units})(\)?)$"
    if text.str.contains(r"\d[\d.,]{2}").any():  # so no grades or list items: accountants' ways to write a loss
        text = text.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]*\d)-$", "-$1$2")
    if not text.str.contains(r"[^-+\d.,]").any():
        return text, ""
    text = text.str.replace(r"(\d[.,])[-–]( |$)", "${1}00$2")  # a dash for no cents
    cell_units = text.str.extract(before, 2).fill_null(text.str.extract(after, 2))
    if cell_units.drop_nulls().n_unique() != 1:
        return text, ""
    unit = cell_units.drop_nulls()[0]
    if unit == "%" and (cell_units.is_null() & text.str.contains(r"^-?0?[.,]\d+$")).any():  # 0.45 beside 45%
        return text, ""
    bare = text.str.replace(before, "$1$3").str.replace(after, "$1$3")
    return bare.str.replace(r"^\((.*)\)$", "-$1"), unit  # accountants put losses in brackets


def is_currency(unit: str) -> bool:
    return bool(pl.Series([unit]).str.contains(rf"^({CURRENCY})$")[0])


def is_tick_list(values: pl.Series) -> bool:
    """Whether all distinct `values` could be ticked options, such as 1 and 1,3, with none ticked twice."""
    if not values.str.contains(r"^[1-9]\d?(,[1-9]\d?)*$").all() or not values.str.contains(",").any():
        return False
    options = values.str.split(",")
    return bool((options.list.n_unique() == options.list.len()).all())


def has_leading_zeros(values: pl.Series) -> bool:
    return bool(values.str.contains(r"^0\d+$").any())


def are_padded_amounts(values: pl.Series) -> bool:
    """Postcodes are short, phone numbers have one length and serial numbers lie close together. Amounts do not."""
    if len(values) <= 20 or not values.str.contains(rf"^[-+]?\d{{5,{EXACT_DIGITS}}}$").all():
        return False
    amounts, widths = values.cast(pl.Int64), values.str.len_chars()
    is_padded = values.str.contains(r"^[-+]?00").sum() > len(values) / 2 or (
        values.str.contains(r"^[-+]?0").sum() > len(values) / 2
        and amounts.cast(pl.String).str.len_chars().n_unique() > 1
    )
    return bool(is_padded and (widths > 5).all() and amounts.sort().diff().median() > 2)  # type: ignore[operator]


def lose_digits(text: pl.Series) -> bool:
    """Whether some whole number is too long for a float."""
    return bool(text.str.contains(rf"^[-+]?\d{{{EXACT_DIGITS + 1},}}$").any())


def shown_marks(text: pl.Series) -> set[str]:
    """The decimal marks that some cell proves: 1,5 proves the comma, while 1,500 proves nothing."""
    point, comma = fits(text, "."), fits(text, ",")
    return {mark for mark, proof in ((".", point & ~comma), (",", comma & ~point)) if proof.any()}


def table_marks(frame: pl.DataFrame) -> set[str]:
    """The decimal marks that the first rows of a table's text columns prove."""
    texts = [tidy(column, NO_NUMBER).drop_nulls() for column in frame.head(200) if column.dtype == pl.String]
    proofs = [(shown_marks(text), is_tick_list(text)) for text in texts if is_number(text).all()]
    has_point = any("." in marks for marks, _ in proofs)
    return {mark for marks, is_ticks in proofs if not (is_ticks and has_point) for mark in marks}


def has_lone_points(text: pl.Series) -> bool:
    """Whether every number reads as well with a thousands point as with a decimal point."""
    return bool(text.count()) and text.str.contains(POINT_OR_THOUSANDS).all()


def refuse_lone_points(frame: pl.DataFrame, codes: Collection[str]) -> None:
    """For a file with semicolons, which come from countries where the point may well group thousands."""
    texts = [tidy(column, NO_NUMBER) for column in frame.head(200) if column.name not in codes]
    for text in filter(has_lone_points, texts):
        if has_lone_points(tidy(frame[text.name], NO_NUMBER)) and not any(map(shown_marks, texts)):
            raise ambiguous(text.name, text.is_not_null())


def ambiguous(name: str, doubtful: pl.Series) -> InputError:
    return InputError(
        f"Column '{name}' has numbers written like 1,250 or 1.250 (first in row {doubtful.arg_true()[0] + 1}"
        "), which can mean thousands or decimals. Pass --decimal . or --decimal , to name the decimal mark."
    )


def decimal_mark(text: pl.Series, elsewhere: set[str]) -> str:
    """The mark that the column's cells prove, or else the one proved `elsewhere` in the table. A doubt is refused."""
    proved = shown_marks(text)
    if len(proved) == 2:
        raise InputError(
            f"Column '{text.name}' mixes decimal points and decimal commas. Write all its numbers one way."
        )
    if proved or len(elsewhere) == 1:
        return next(iter(proved or elsewhere))
    doubtful = text.str.contains(",", literal=True) & is_number(text)
    if not doubtful.any() and (text.str.contains(r"^-?\d{1,3}$").any() or "," in elsewhere):
        # 1.250 beside a bare 980 reads as well with a thousands point as with a decimal point.
        doubtful = text.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$")
    if doubtful.any():
        raise ambiguous(text.name, doubtful)
    return "."
