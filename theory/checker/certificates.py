"""When a term is plainly zero, not negative or positive: by how it is built from earlier lines and squares."""

from collections.abc import Collection
from enum import IntEnum

from .language.terms import RELATIONS, Term, require


class Sign(IntEnum):
    """Of every entry, at every value of the free indices."""

    UNKNOWN = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2
    ZERO = 3

    def implies(self, other: "Sign") -> bool:
        return self is other or (other is Sign.NOT_NEGATIVE and self is not Sign.UNKNOWN)


ASSERTED = {"=": Sign.ZERO, "≥": Sign.NOT_NEGATIVE, "≤": Sign.NOT_NEGATIVE, ">": Sign.POSITIVE, "<": Sign.POSITIVE}
"""What each relation says of its greater side minus its lesser side."""


def sign(certificate: Term, known: Collection[Term]) -> Sign:
    if certificate.op in RELATIONS:
        require(certificate in known, "it cites a line that is neither an assumption nor an earlier step")
        return ASSERTED[certificate.op]
    signs = [sign(part, known) for part in certificate.args]
    match certificate.op:
        case "number" | "filled" if certificate.data >= 0:
            return Sign.POSITIVE if certificate.data else Sign.ZERO
        case "defined" if certificate.body.op == "number":
            return sign(certificate.body, known)
        case "size":
            return Sign.POSITIVE
        case "identity":
            return Sign.NOT_NEGATIVE
        case "plus" if Sign.UNKNOWN not in signs:
            return Sign.POSITIVE if Sign.POSITIVE in signs else min(signs)
        case "times" | "product":
            return Sign.ZERO if Sign.ZERO in signs else min(signs)
        case "squared norm":
            return max(signs[0], Sign.NOT_NEGATIVE)
        case "power":
            return signs[0] if certificate.data % 2 else max(signs[0], Sign.NOT_NEGATIVE)
        # No range is empty, so a sum of positive terms is positive.
        case "inverse" | "transpose" | "trace" | "entry" | "table" | "sum":
            return signs[0]
    return Sign.UNKNOWN
