"""Putting the page together from its files."""

import json
from importlib.resources import files
from string import Template
from typing import Any

__all__ = ["FILES", "live_page", "review_page", "static"]

FILES = {"style.css": "text/css", "arena.js": "text/javascript", "live.js": "text/javascript"}
"""What the live page fetches, with its type."""


def static(name: str) -> str:
    """One of the page's own files."""
    return files("royalelearn.tools.battle").joinpath("static", name).read_text("utf-8")


def live_page() -> str:
    """The page on which a human plays. All that is particular to a battle comes by its socket."""
    return Template(static("page.html")).substitute(
        mode="live",
        style='<link rel="stylesheet" href="style.css">',
        scripts='<script src="arena.js"></script><script src="live.js"></script>',
    )


def review_page(review: dict[str, Any]) -> str:
    """A review as one file. With every "<" escaped, no name in it can end its script element."""
    data = json.dumps(review, separators=(",", ":")).replace("<", r"\u003c")
    return Template(static("page.html")).substitute(
        mode="review",
        style=f"<style>{static('style.css')}</style>",
        scripts=f'<script id="data" type="application/json">{data}</script>'
        f"<script>{static('arena.js')}</script><script>{static('review.js')}</script>",
    )
