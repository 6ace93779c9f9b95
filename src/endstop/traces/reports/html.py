"""Renders the templates of self-contained HTML reports. Every value is escaped."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from endstop.core.control_characters import escape_controls
from endstop.core.formatting import clipped, counted


def _shown(value: object) -> object:
    return f"{value:,}" if type(value) is int else value


@cache
def _templates(package: str) -> Environment:
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("endstop.traces.reports")])
    templates = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(clipped=clipped, counted=counted)
    return templates


def render(package: str, template: str, /, **values: object) -> str:
    """A template from the package's `templates` folder, which may extend `base.html`. An `int` gets commas."""
    return escape_controls(_templates(package).get_template(template).render(values).replace("\r\n", "\n"))
