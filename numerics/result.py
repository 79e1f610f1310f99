"""How results print and show in a notebook: their base class, their digits, and their tables and figures."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from .routes import Route

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Result:
    """A result shows as a headline, a table and some remarks, in a terminal and in a notebook alike.

    List it first among the bases, and pass `repr=False` to a dataclass.
    """

    def to_frame(self) -> "DataFrame":
        """The figures, as a table."""
        raise NotImplementedError

    def _headline(self) -> list[str]:
        return []

    def _rows(self) -> list[str]:
        """The table as lines of text. Printing a result does not import pandas."""
        return []

    def _tables(self) -> list["DataFrame"]:
        return [self.to_frame()]

    def _remarks(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        return "\n".join([*self._headline(), *self._rows(), *self._remarks()])

    def _repr_html_(self) -> str:
        return html([*self._headline(), *self._tables(), *self._remarks()])


def fallback_remarks(*routes: Route | None) -> list[str]:
    """A remark for each reason that sent work down the slowest route, so that no slowdown is silent."""
    slow = dict.fromkeys(route.reason for route in routes if route and route.name == "loop" and route.reason)
    return [f"Computed one at a time, which is slow, since {reason}." for reason in slow]


def html(parts: Iterable["DataFrame | str"]) -> str:
    """For `_repr_html_`: tables and paragraphs, in which all text stays text."""
    body = "".join(f"<p>{escape(part)}</p>" if isinstance(part, str) else _table(part) for part in parts)
    # These classes keep a notebook from reading a name with dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _table(frame: "DataFrame") -> str:
    return frame.to_html(escape=True, border=0, na_rep="not measured", float_format="{:.4g}".format)


def figure(width: float, height: float) -> "Figure":
    """A figure of this size in inches, which a notebook shows and pyplot's global state does not know."""
    from io import BytesIO

    from matplotlib.figure import Figure

    class Shown(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(image := BytesIO(), format="png")
            return image.getvalue()

    return Shown(figsize=(width, height), layout="constrained")


def literal(text: str) -> str:
    """For a figure's label, where matplotlib would read dollar signs as mathematics."""
    return text.replace("$", r"\$")


def frame(rows: Mapping[Any, Any], index: str, columns: Sequence[str] | None = None) -> "DataFrame":
    """A row for each key, from a mapping of columns to values, or from values in the order of `columns`."""
    import pandas

    return pandas.DataFrame(list(rows.values()), index=pandas.Index(list(rows), name=index), columns=columns)


def gains_figure(means: Mapping[int, float], errors: Mapping[int, float]) -> "Figure":
    """Gains against their numbers of steps, with 95% intervals from their standard errors."""
    steps = [k for k, mean in means.items() if math.isfinite(mean)]
    if not steps:
        raise ValueError("there is nothing to plot: no gain is finite")
    shown = figure(5, 3.2)
    axes = shown.subplots()
    axes.errorbar(steps, [means[k] for k in steps], [1.96 * errors[k] for k in steps], marker="o", capsize=3)
    axes.axhline(0, color="grey", linewidth=0.6)
    axes.set(xscale="log", xlabel="steps", ylabel="share of the loss removed")
    axes.set_xticks(list(means), [f"{k}" if k in steps else f"{k}\n(diverges)" for k in means])
    axes.minorticks_off()
    return shown


def with_error(value: float, stderr: float) -> str:
    """The value up to the first digit of its standard error, or the second where the first is 1.

    >>> with_error(0.012345, 0.0007), with_error(0.012345, 0.0012), with_error(-3.21e-8, 4e-9), with_error(0.75, 0)
    ('0.0123 ± 0.0007', '0.0123 ± 0.0012', '-3.2e-08 ± 4e-09', '0.75')
    """
    if stderr == 0 or not math.isfinite(value):
        return f"{value:.5g}"
    if not math.isfinite(stderr):
        return f"{value:.1g} ± unknown"
    digits = -math.floor(math.log10(stderr / 2 * (1 + 1e-9)))
    form = f"z.{digits}f" if 0 <= digits <= 6 else "zg"
    return f"{round(value, digits):{form}} ± {round(stderr, digits):{form}}"
