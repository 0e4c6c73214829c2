"""The few things in which SQL engines differ and that sqlglot does not even out. `x` stands for the operand."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    name: str  # as sqlglot knows it
    microseconds: str  # since 1970
    composed: str = "x"  # Unicode's NFC, where the engine has it
    without_nan: str = "NULLIF(x, CAST('NaN' AS DOUBLE))"
    least: str = "LEAST"
    greatest: str = "GREATEST"
    lowers_only_ascii: bool = False  # always, or under some locales
    inlines_steps: bool = False  # and would then compute a sum again for every edge that it is compared with


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("duckdb", "EPOCH_US(x)", "NFC_NORMALIZE(x)"),
        Dialect(
            "sqlite",
            "ROUND((JULIANDAY(x) - 2440587.5) * 86400000) * 1000",
            without_nan="x",
            least="MIN",
            greatest="MAX",
            lowers_only_ascii=True,
            inlines_steps=True,
        ),
        Dialect(
            "postgres", "EXTRACT(EPOCH FROM x) * 1000000", "NORMALIZE(x)", lowers_only_ascii=True, inlines_steps=True
        ),
        Dialect("spark", "TIMESTAMPDIFF(MICROSECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ), CAST(x AS TIMESTAMP_NTZ))"),
        Dialect("bigquery", "UNIX_MICROS(CAST(x AS TIMESTAMP))", "NORMALIZE(x)", "IF(IS_NAN(x), NULL, x)"),
        Dialect("snowflake", "DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_NTZ))"),
    )
}
