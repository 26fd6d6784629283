"""The docstrings under the config's fields, which Python itself throws away."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import Any

__all__ = ["Documented", "field_docs"]


@cache
def field_docs(cls: type) -> dict[str, str]:
    """What each field of a class means, from its source."""
    (definition,) = ast.parse(inspect.getsource(cls)).body
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(doc.value).split())
        for field, doc in pairwise(getattr(definition, "body", ()))
        if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr)
    }


class Documented:
    """As `__doc__`, has `help()` list the fields. The source is read only then."""

    def __init__(self, summary: str) -> None:
        self.summary = summary

    def __get__(self, _instance: Any, owner: type) -> str:
        fields = (f"{name}\n    {doc}" for name, doc in field_docs(owner).items())
        return "\n".join([self.summary, "", *fields])
