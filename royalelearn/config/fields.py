"""The docstrings under the config's fields, which Python itself throws away."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import ModuleType

__all__ = ["document", "field_docs"]


def field_docs(module: ModuleType) -> Iterator[tuple[type, str, str]]:
    """Each documented field of a module's classes: its class, its name, and what it means."""
    for definition in ast.parse(inspect.getsource(module)).body:
        if isinstance(definition, ast.ClassDef):
            for field, doc in pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr):
                    meaning = " ".join(ast.literal_eval(doc.value).split())
                    yield getattr(module, definition.name), ast.unparse(field.target), meaning


def document(module: ModuleType) -> None:
    """Add the fields to their classes' docstrings, so that `help()` shows them."""
    for cls, name, meaning in field_docs(module):
        cls.__doc__ = f"{cls.__doc__}\n\n{name}: {meaning}"
