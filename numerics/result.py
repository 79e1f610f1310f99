"""What the results share: how they print, and how they show in a notebook."""

from typing import TYPE_CHECKING

from .display import html
from .routes import Route

if TYPE_CHECKING:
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
