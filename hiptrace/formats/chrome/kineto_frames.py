"""Kineto's slices of Python functions and operators, as frames of a stack."""

from __future__ import annotations

import re
import sys

from hiptrace.symbols.owners import python_file
from hiptrace.trace.catalog import Owner, Site, SiteKind

OPERATOR_CATEGORIES = ("cpu_op", "Operator")
FRAME_CATEGORIES = frozenset([*OPERATOR_CATEGORIES, "python_function"])
_FUNCTION = re.compile(r"(.+)\((\d{1,9})\): (.+)")
_BACKWARD_STEP = "autograd::engine::evaluate_function: "


def frame_of(category: str, name: str, inputs: str) -> Site | None:
    """None for a built-in function, which a Python traceback does not have either."""
    if category in OPERATOR_CATEGORIES:
        return Site.named(name.removeprefix(_BACKWARD_STEP), SiteKind.OPERATOR, inputs)
    if not (found := _FUNCTION.fullmatch(name)):
        return Site.named(name, SiteKind.PYTHON) if name.startswith("nn.Module: ") else None
    path, line, function = found.groups()
    file, owner = python_file(path, has_file=lambda path: False)
    if not path.startswith(("/", "<")):
        file, owner = path, _owner_of_module(path)
    return Site("", 0, function, file, int(line), SiteKind.PYTHON.value, owner.value)


def _owner_of_module(path: str) -> Owner:
    """Kineto has cut the import path off, so a module in a package is taken for an installed one."""
    package, _, rest = path.partition("/")
    if package.removesuffix(".py") in sys.stdlib_module_names:
        return Owner.FRAMEWORK
    return python_file(f"/site-packages/{path}", has_file=lambda path: False)[1] if rest else Owner.USER
