"""Arbitrary letters. One name gives one letter, and several names, parted by spaces or commas, give a tuple."""

import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from ..checker.language import notation
from ..checker.language.substitution import Symbol
from ..checker.language.terms import NO_AXIS, SCALAR, Shape, Term, as_term, is_size


def sizes(names: str) -> Any:
    """Whole numbers of at least 1, such as a dimension or a batch size.

    Args:
        names: One name, or several.
    """
    return _one_or_all(map(notation.size, _split(names)))


def scalars(names: str, *, of: Term | Sequence[Term] = ()) -> Any:
    """Real numbers.

    Args:
        names: One name, or several.
        of: What each depends on, in any way. With an outcome it is a random variable.
    """
    return _letters(names, SCALAR, of)


def vectors(names: str, size: Term | int, *, of: Term | Sequence[Term] = ()) -> Any:
    """Real column vectors.

    Args:
        names: One name, or several.
        size: Their number of entries.
        of: What each depends on, in any way. With an outcome it is a random vector.
    """
    return _letters(names, (checked_size(size), NO_AXIS), of)


def matrices(names: str, rows: Term | int, columns: Term | int | None = None, *, of: Term | Sequence[Term] = ()) -> Any:
    """Real matrices, not assumed to be symmetric.

    Args:
        names: One name, or several.
        rows: Their number of rows.
        columns: Their number of columns; as many as the rows by default.
        of: What each depends on, in any way. With an outcome it is a random matrix.
    """
    return _letters(names, (checked_size(rows), checked_size(rows if columns is None else columns)), of)


def outcomes(names: str) -> Any:
    """Independent sources of randomness. A relation that mentions one holds at each of its outcomes.

    Args:
        names: One name, or several.
    """
    return _one_or_all(notation.outcome(name, f"outcomes of {name}") for name in _split(names))


def checked_size(size: Term | int) -> Term:
    if not ((type(size) is int or isinstance(size, Term)) and is_size(as_term(size))):
        raise ValueError(f"a size must come from sizes(), or be an int of at least 1; got {size!r}")
    return as_term(size)


def checked_name(name: str) -> str:
    (only, *more) = _split(name)
    if more:
        raise ValueError(f"expected one name, got {name!r}")
    return only


def primed(stem: str, taken: Container[str]) -> Iterator[str]:
    """The stem with ever more primes, from none on, but for the names that are taken."""
    return (name for primes in count() if (name := stem + "′" * primes) not in taken)


def _letters(names: str, shape: Shape, of: Term | Sequence[Term]) -> Any:
    arguments = [of] if isinstance(of, Term) else list(of)
    return _one_or_all(Symbol(name, len(arguments), shape)(*arguments) for name in _split(names))


def _split(names: str) -> list[str]:
    if not isinstance(names, str):
        raise TypeError(f'names must be one string, such as "x y"; got {names!r}')
    found = unicodedata.normalize("NFC", names).replace(",", " ").split()
    if not found or len(set(found)) < len(found):
        raise ValueError(f'expected different names, such as "x y"; got {names!r}')
    for name in found:
        is_word = all(each.isalnum() or each in "_′'" or unicodedata.combining(each) for each in name)
        if not (name[0].isalpha() and is_word and name.count("_") < 2 and name[-1] != "_"):
            raise ValueError(f"a name is a letter, then letters, digits or primes, and one _ at most; got {name!r}")
    return found


def _one_or_all(letters: Iterable[Term]) -> Term | tuple[Term, ...]:
    made = tuple(letters)
    return made[0] if len(made) == 1 else made
