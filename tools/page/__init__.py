"""The report that `inspect --html` writes: one file, which loads nothing else."""

import base64
import hashlib
from importlib import resources
from string import Template

from ...models.session import Session
from ..output.plain import to_json
from .content import Run, page_content

__all__ = ["Run", "render_page"]

_SCRIPTS = ("common.js", "model.js", "edges.js", "table.js", "charts.js", "details.js", "overview.js", "page.js")


def render_page(title: str, overview: object, session: Session, run: Run | None) -> str:
    """Text from the model reaches the page only as JSON, and the page's script never treats it as HTML."""
    data = {"title": title, "overview": overview, **page_content(session, run)}
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=to_json(data).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
