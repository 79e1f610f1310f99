from fractions import Fraction
from itertools import product
from math import prod

import numpy as np

from trainability.theory.checker.expansion import atoms


class PolynomialReader:
    """The value of a polynomial, straight from what each kind of atom is said to mean."""

    def __init__(self, values):
        self.values = {getattr(key, "data", key): value for key, value in values.items()}

    def polynomial(self, polynomial, place):
        return sum(number * prod(self.atom(factor, place) for factor in factors) for factors, number in polynomial)

    def places(self, bound, place):
        domains = [atoms(index.args[0])[0] for index in bound]
        counts = [2 if domain.kind == "outcomes" else self.values[domain.label] for domain in domains]
        return [place | dict(zip(bound, chosen, strict=True)) for chosen in product(*map(range, counts))]

    def atom(self, atom, place):
        if atom.kind == "index":
            return place[atom] if atom in place else place[atom.label]
        if atom.kind == "size":
            return self.values[atom.label]
        if atom.kind == "sum":
            outcomes = sum(atoms(index.args[0])[0].kind == "outcomes" for index in atom.bound)
            terms = [self.polynomial(atom.args[0], each) for each in self.places(atom.bound, place)]
            return sum(terms) * Fraction(1, 2**outcomes)
        if atom.kind == "symbol" and atom.label[0].arity:
            return self.values[atom.label[0]](*(self.argument(each, place) for each in atom.args))
        parts = [self.polynomial(each, place) for each in atom.args]
        if atom.kind == "symbol":
            return np.asarray(self.values[atom.label[0]])[(*parts, 0)[:2] if parts else ()]
        return int(parts[0] == parts[1]) if atom.kind == "delta" else 1 / Fraction(parts[0]) if parts[0] else 0

    def argument(self, polynomial, place):
        for atom in atoms(polynomial):
            if atom.kind == "table":
                return [self.polynomial(atom.args[0], each) for each in self.places(atom.bound, place)]
        return self.polynomial(polynomial, place)
