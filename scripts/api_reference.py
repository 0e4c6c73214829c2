"""Writes docs/reference/api.md from the signatures and docstrings of veilset's public names.

A docstring is a summary, then any of `Args:` (a line `name, name: text` each), `Returns:` and `Example:`.
"""

import ast
import inspect
import re
from pathlib import Path
from textwrap import dedent

import veilset

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"
LINE = 100  # a longer signature gets a line for each argument

OPENING = """# Python API

`python scripts/api_reference.py` writes this page from the docstrings, and the tests run its examples. They assume
the table `loans.csv` with its run folder `run`, and the images `shapes.parquet` and `photo.png` with the run folder
`image-run` and the folder `comparison`. `spark` is a SparkSession.

| type | meaning |
|---|---|
| `Data` | A path, or a frame of pandas, Polars, PyArrow or the like. See [Files and limits](files.md). |
| `Names` | One column's name, a sequence of them, or None. |
| `PathLike` | A `str` or a `pathlib.Path`. |
| `Photo` | A path, the bytes of an image file, or a Pillow image. |"""


def sections(thing: object) -> dict[str, str]:
    """By heading, with the summary under ''."""
    summary, *rest = re.split(r"^(Args|Returns|Example):\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.MULTILINE)
    return {"": summary.strip()} | {
        name: dedent(text).strip() for name, text in zip(rest[::2], rest[1::2], strict=True)
    }


def arguments(thing: object) -> dict[tuple[str, ...], str]:
    """The text for each group of names. An indented line continues the one before."""
    lines = re.sub(r"\n +", " ", sections(thing).get("Args", "")).splitlines()
    return {tuple(names.split(", ")): text for names, text in (line.split(": ", 1) for line in lines)}


def _with_default(declaration: ast.AST, default: ast.expr | None) -> str:
    return ast.unparse(declaration) + (f" = {ast.unparse(default)}" if default else "")


def _parameters(function: ast.FunctionDef) -> list[str]:
    """As the source has them, since `inspect.signature` would spell out every type alias."""
    given = function.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    placed = [_with_default(*pair) for pair in zip(given.args, defaults, strict=True) if pair[0].arg != "self"]
    named = [_with_default(*pair) for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    return placed + (["*", *named] if named else [])


def _signature(name: str, parameters: list[str], returns: ast.expr | None = None) -> str:
    result = " -> " + ast.unparse(returns).strip("'") if returns else ""
    short = f"{name}({', '.join(parameters)}){result}"
    return (
        short
        if len(short) <= LINE
        else "\n    ".join([f"{name}(", *(f"{one}," for one in parameters)]) + f"\n){result}"
    )


def _declaration(thing: object, node: ast.FunctionDef | ast.ClassDef, source: str) -> str:
    """How it is called or, for a class that is only ever returned, its fields with their comments."""
    name = f"veilset.{node.name}"
    if isinstance(node, ast.FunctionDef):
        return _signature(name, _parameters(node), node.returns)
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return _signature(name, _parameters(member))
    fields = [one for one in node.body if isinstance(one, ast.AnnAssign) and "ClassVar" not in ast.unparse(one)]
    if arguments(thing):
        return _signature(name, list(map(ast.unparse, fields)))
    lines = [line for one in fields for line in source.splitlines()[one.lineno - 1 : one.end_lineno]]
    return "\n".join([f"class {name}({', '.join(map(ast.unparse, node.bases))})".removesuffix("()"), *lines])


def _members(node: ast.stmt) -> dict[str, str]:
    """The summary of each method and property that has one."""
    found = {}
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(member, ast.FunctionDef) and member.name[0] != "_" and (text := ast.get_docstring(member)):
            is_property = any("property" in ast.unparse(one) for one in member.decorator_list)
            call = ", ".join(re.sub(r": [^=]*?( (=) |$)", r"\2", one) for one in _parameters(member))
            found[f"`{member.name}`" if is_property else f"`{member.name}({call})`"] = text.split("\n\n")[0]
    return found


def _table(heading: str, rows: dict[str, str]) -> str:
    cells = (f"| {key} | {' '.join(text.split()).replace('|', chr(92) + '|')} |" for key, text in rows.items())
    return "\n".join([f"| {heading} | meaning |", "|---|---|", *cells]) if rows else ""


def entry(name: str) -> str:
    thing = getattr(veilset, name)
    source, texts = inspect.getsource(thing), sections(thing)
    (node,) = ast.parse(source).body
    parts = [
        f"### {name}",
        f"```py\n{_declaration(thing, node, source)}\n```",  # not `python`, which marks what the tests run
        texts[""],
        _table("argument", {f"`{'`, `'.join(names)}`": text for names, text in arguments(thing).items()}),
        _table("member", _members(node)),
        "Returns" in texts and f"**Returns:** {texts['Returns']}",
        "Example" in texts and f"```python\n{texts['Example']}\n```",
    ]
    return "\n\n".join(filter(None, parts))


def page() -> str:
    classes = sorted(name for name in veilset.__all__ if inspect.isclass(getattr(veilset, name)))
    functions = sorted(name for name in veilset.__all__ if inspect.isfunction(getattr(veilset, name)))
    parts = [OPENING]
    for title, names in (("Functions", functions), ("Classes", classes)):
        parts += [f"## {title}", ", ".join(f"[{name}](#{name.lower()})" for name in names), *map(entry, names)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
