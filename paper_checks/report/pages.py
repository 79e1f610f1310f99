"""Filling a template and saving the page. Whatever goes into a template is escaped."""

from base64 import b64encode
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from trainability.numerics.files.storage import write_file

from .destination import SIGNATURE, checked_destination


@dataclass(frozen=True)
class Picture:
    description: str
    png: bytes

    @property
    def uri(self) -> str:
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


def write_page(path: Path, template: str, **content: Any) -> None:
    templates = Environment(
        loader=PackageLoader("trainability.paper_checks.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(template).render(content, signature=SIGNATURE, version=version("trainability"))
    # A file name that is not UTF-8 reaches Python with characters that have no encoding.
    encoded = page.encode(errors="backslashreplace")
    # Checked once more, since another file may have appeared during the work.
    write_file(checked_destination(path), encoded)
