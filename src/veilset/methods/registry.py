"""All methods, and the choice among them."""

from veilset.errors import InputError
from veilset.methods import columns, image, score, vector
from veilset.methods.method import Method

# Without --release, the first that suits the input and the targets is taken.
METHODS = (score.METHOD, score.FEATURES, columns.METHOD, vector.METHOD, image.CODES, image.VECTORS)


def named(name: str) -> Method:
    for method in (*METHODS, columns.EXTENDED):
        if method.name == name:
            return method
    raise InputError(f"This run holds a release of the kind '{name}', which is unknown here. Upgrade veilset.")


def choose(source: str, flag: str | None, *, has_target: bool) -> Method:
    offered = [method for method in METHODS if method.source == source]
    flags = [method.flag for method in offered]
    if flag not in (None, *flags):
        raise InputError(f"--release cannot be '{flag}' for this data. Choose from: {', '.join(flags)}.")
    for method in offered:
        if flag in (None, method.flag) and (has_target or not method.needs_target):
            return method
    raise InputError("Name the column that must stay predictable with --target.")
