"""The report that `inspect --html` writes: one file, which loads nothing else."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from string import Template

from ...models.session import Session
from ...schema import Array
from ..plain import to_json
from .content import page_content

__all__ = ["render_page"]

_SCRIPTS = ("common.js", "model.js", "edges.js", "table.js", "charts.js", "details.js", "overview.js", "page.js")


def render_page(title: str, overview: object, session: Session, values: Sequence[Array], is_random: bool) -> str:
    """Text from the model reaches the page only as JSON, and its script only ever shows it as text."""
    data = {"title": title, "overview": overview, "isRandom": is_random, **page_content(session, values)}
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=to_json(data).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
