"""A recipe as one SELECT."""

from sqlglot import exp

from veilset.deploy.dialects import DIALECTS
from veilset.deploy.expressions import Steps
from veilset.errors import InputError
from veilset.release.recipe import Recipe


def to_sql(recipe: Recipe, dialect: str, table: str) -> str:
    """`table` may be qualified with dots. Every name is quoted, so its letter case counts."""
    engine = DIALECTS.get({"postgresql": "postgres"}.get(dialect.lower(), dialect.lower()))
    if engine is None:
        raise InputError(f"There is no dialect '{dialect}'. Choose from: {', '.join(DIALECTS)}.")
    parts = table.split(".")[::-1]
    if len(parts) > 3 or not all(parts):
        raise InputError("--table takes a name such as people, sales.people or shop.sales.people.")
    steps = Steps(recipe, engine)
    schema, catalog = [*parts[1:], None, None][:2]

    # Qualified, since SQLite takes an unknown name in double quotes for a string, and would release nonsense.
    renamed = (exp.column(name, "source", quoted=True).as_(alias) for name, alias in steps.sources.items())
    source = exp.table_(parts[0], schema, catalog, quoted=True).as_("source", quoted=True)
    selects = [exp.select(*renamed).from_(source)]
    for i, step in enumerate(steps.steps):
        selects.append(
            exp.select(exp.Star(), *(value.as_(name) for name, value in step.items())).from_(f"veilset_step_{i}")
        )
    query = exp.select(*(value.as_(name, quoted=True) for name, value in steps.outputs.items()))
    for i, select in enumerate(selects):
        query = query.with_(
            f"veilset_step_{i}", select, materialized=(i > 0 and engine.inlines_steps) or None, copy=False
        )
    # Not sqlglot's pretty form: it would indent the lines of a name that holds a line break.
    return query.from_(f"veilset_step_{len(selects) - 1}").sql(engine.name)
