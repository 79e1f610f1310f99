"""How results show in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def html(parts: Iterable["DataFrame | str"]) -> str:
    """For `_repr_html_`: tables and paragraphs, in which all text stays text."""
    body = "".join(f"<p>{escape(part)}</p>" if isinstance(part, str) else _table(part) for part in parts)
    # These classes keep a notebook from reading a name with dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _table(frame: "DataFrame") -> str:
    return frame.to_html(escape=True, border=0, na_rep="not measured", float_format="{:.4g}".format)


def figure(width: float, height: float, *, own_margins: bool = False) -> "Figure":
    """A figure of this size in inches, which a notebook shows and pyplot's global state does not know."""
    from io import BytesIO

    from matplotlib.figure import Figure

    class Shown(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(image := BytesIO(), format="png")
            return image.getvalue()

    return Shown(figsize=(width, height), layout=None if own_margins else "constrained")


def literal(text: str) -> str:
    """For a figure's label, where matplotlib would read dollar signs as mathematics."""
    return text.replace("$", r"\$")


def frame(rows: Mapping[Any, Any], index: str, columns: Sequence[str] | None = None) -> "DataFrame":
    """A row for each key, from a mapping of columns to values, or from values in the order of `columns`."""
    import pandas

    return pandas.DataFrame(list(rows.values()), index=pandas.Index(list(rows), name=index), columns=columns)
