"""Renders the HTML templates in templates/. Every value is escaped, so users' text stays text."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from nlichain.search.report.table import Message, format_cell, format_heading, spans


def with_code(message: str) -> Markup:
    """Return a message as escaped HTML, in which the text between two backticks is code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("nlichain.search.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["with_code"] = with_code
    environment.tests["message"] = lambda cell: isinstance(cell, Message)
    environment.globals.update(format_cell=format_cell, format_heading=format_heading, spans=spans)
    return environment


def render_template(name: str, **values: object) -> str:
    """Return the page that the template `name`, such as `report.html.j2`, makes of these values."""
    return _environment().get_template(name).render(values)
