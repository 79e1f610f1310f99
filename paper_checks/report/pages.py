"""Where a self-contained HTML page may be written, and filling its template. Whatever goes into one is escaped."""

from base64 import b64encode
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from trainability.numerics.files.storage import write_file

_SIGNATURE = '<meta name="generator" content="trainability report">'
"""Near the top of every page, so that a later one may take its place."""
_HEAD_BYTES = 256


@dataclass(frozen=True)
class Picture:
    description: str
    png: bytes

    @property
    def uri(self) -> str:
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


def checked_destination(given: str | PathLike[str]) -> Path:
    """The file to write, links followed. It must be new, empty or an earlier page, in a folder that takes files."""
    path = Path(given).expanduser().resolve()
    if path.is_dir():
        raise ValueError(f"{given} is a folder: name a file for the report, such as {Path(given, 'report.html')}")
    if Path(given).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report's name must end in .html, got {given}")
    if path.exists() and not _is_replaceable(path):
        raise ValueError(f"{given} is not a report that trainability wrote, so it is left as it is: move it away first")
    try:
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ValueError(f"cannot write the report in {path.parent}: {error.strerror}") from None
    return path


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or _SIGNATURE.encode() in head


def write_page(path: Path, template: str, **content: Any) -> None:
    """Fill one of the templates in this package, and save the page atomically."""
    from importlib.metadata import version

    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("trainability.paper_checks.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(template).render(content, signature=_SIGNATURE, version=version("trainability"))
    # A file name that is not UTF-8 reaches Python with characters that have no encoding.
    encoded = page.encode(errors="backslashreplace")
    # Checked once more, since another file may have appeared during the work.
    write_file(checked_destination(path), encoded)
