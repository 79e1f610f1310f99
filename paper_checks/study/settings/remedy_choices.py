"""The remedies of a study, from text such as `redo(threshold=0.025)` or `mine.py:Mine`, or from objects."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from trainability.numerics.arguments import one_of
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.remedies.rules import REMEDIES

from ...user_code import load_object

_CALL = re.compile(r"(?:(?P<file>.+\.py):)?(?P<label>(?P<name>\w+)\s*(?:\((?P<settings>.*)\))?)", re.I | re.S)
_SCALARS = (bool, int, float, str, type(None))
_INFINITE = (np.inf, -np.inf)


@dataclass(frozen=True)
class RemedyChoice:
    kind: type[Remedy]
    fixed: dict[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Values to try, in place of the class's own grid."""

    @property
    def name(self) -> str:
        return next((name for name, kind in REMEDIES.items() if kind is self.kind), self.kind.__name__)

    @property
    def is_own(self) -> bool:
        return self.kind not in REMEDIES.values()

    def candidates(self, options: Mapping[str, Any], budget: int) -> list[Remedy]:
        """The settings to try: up to `budget` from the grid, or else the one.

        `options` are the flat ones that were given, which hold wherever the label is silent.
        """
        flat = {} if self.is_own else self.kind.options()
        fixed = {name: options[option] for option, name in flat.items() if option in options} | self.fixed
        if self.grid and not budget:
            raise ValueError(f"{self.name} has a list of values for {min(self.grid)}: give tune, to choose among them")
        grid = self.grid or {name: values for name, values in self.kind.grid.items() if budget and name not in fixed}
        points = list(product(*grid.values()))
        # Evenly through the grid, so that no seed decides what is tried.
        picks = ((np.arange(count := min(len(points), max(budget, 1))) + 0.5) * len(points) / count).astype(int)
        return [self._remedy(fixed | dict(zip(grid, points[pick], strict=True))) for pick in picks]

    def _remedy(self, settings: dict[str, Any]) -> Remedy:
        try:
            return self.kind(**settings)
        except ValidationError as error:
            fault = error.errors()[0]
            setting = f"{fault['loc'][0]} cannot be {fault['input']!r}: " if fault["loc"] else ""
            setting = f"{fault['loc'][0]} must be given: " if fault["type"] == "missing" else setting
            raise ValueError(f"in {self.name}, {setting}{fault['msg'].lower()}") from None


def remedy_choices(given: Any, folder: Path = Path()) -> dict[str, RemedyChoice]:
    """By label, with `none` first. A file is looked for in `folder`."""
    if isinstance(given, Mapping):
        labelled = [(label, _chosen(each, folder)[1]) for label, each in given.items()]
    else:
        many = isinstance(given, Iterable) and not isinstance(given, Remedy)
        labelled = [
            _chosen(each, folder) for each in (_split(given) if isinstance(given, str) else given if many else [given])
        ]
    choices: dict[str, RemedyChoice] = {}
    for label, choice in labelled:
        if not isinstance(label, str) or not re.match(r"\w", label):
            raise ValueError(f"a remedy's label must be text that starts with a letter or a digit, got {label!r}")
        if label == "none" and choice.kind is not Remedy:
            raise ValueError("the label 'none' is for training without a remedy, which the others are compared with")
        # Labels become file names, and some file systems ignore case.
        if choices.get(label) != choice and label.casefold() in map(str.casefold, choices):
            raise ValueError(f"two remedies have the label {label}: give a dict of remedies under labels of your own")
        choices[label] = choice
    order = [*REMEDIES.values()]
    return dict(
        sorted(choices.items(), key=lambda item: (item[0] != "none", [*order, item[1].kind].index(item[1].kind)))
    )


def built_in_choices(labels: Iterable[str]) -> dict[str, RemedyChoice]:
    """Of the stored labels that name one of our remedies. No file is ever loaded for them."""
    calls = {label: _CALL.fullmatch(label) for label in labels}
    return remedy_choices(
        [label for label, call in calls.items() if call and not call["file"] and call["name"] in REMEDIES]
    )


def plain_settings(remedy: Remedy, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Those of its settings that JSON can hold."""
    values = {name: getattr(remedy, name) for name in type(remedy).model_fields if names is None or name in names}
    return {name: value for name, value in values.items() if isinstance(value, _SCALARS) and value not in _INFINITE}


def as_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def _split(text: str) -> list[str]:
    """At commas and spaces outside brackets.

    >>> _split("none, redo(threshold=0.1, every=5) my remedies.py:Mine,l2_init")
    ['none', 'redo(threshold=0.1, every=5)', 'my remedies.py:Mine', 'l2_init']
    """
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        whole = items[-1].endswith(")") or items[-1] in REMEDIES or re.search(r"\.py:\w+$", items[-1])
        if not depth and (character == "," or (character.isspace() and whole)):
            items.append("")
        elif character == "(" and depth == 1 and not items[-1] and len(items) > 1:
            items[-2:] = [items[-2] + character]
        elif items[-1] or not character.isspace():
            items[-1] += character
    return [item for item in items if item]


def _chosen(given: Any, folder: Path) -> tuple[str, RemedyChoice]:
    if isinstance(given, RemedyChoice):
        return given.name, given
    if isinstance(given, str):
        return _parsed(given.strip(), folder)
    if isinstance(given, type) and issubclass(given, Remedy):
        return RemedyChoice(given).name, RemedyChoice(given)
    if not isinstance(given, Remedy):
        raise TypeError(f"a remedy must be a name, or an instance of a subclass of tr.remedies.Remedy, got {given!r}")
    choice = RemedyChoice(type(given), {name: getattr(given, name) for name in sorted(given.model_fields_set)})
    shown = as_text(plain_settings(given, given.model_fields_set))
    return choice.name + f"({shown})" * bool(shown), choice


def _parsed(text: str, folder: Path) -> tuple[str, RemedyChoice]:
    if not (call := _CALL.fullmatch(text)):
        raise ValueError(f"cannot read the remedy {text!r}: write NAME, NAME(SETTING=VALUE, ...) or FILE.py:CLASS")
    if call["file"]:
        kind: Any = load_object(f"{folder / Path(call['file']).expanduser()}:{call['name']}", "CLASS")
        if not (isinstance(kind, type) and issubclass(kind, Remedy)):
            raise ValueError(f"{call['name']} in {call['file']} is not a subclass of trainability.remedies.Remedy")
    else:
        kind = REMEDIES[one_of("remedy", call["name"], REMEDIES)]
    settings = _keywords(call["settings"] or "", text)
    for name in settings:
        one_of(f"setting of {call['name']}", name, kind.model_fields)
    grid = {name: values for name, values in settings.items() if isinstance(values, list)}
    return call["label"], RemedyChoice(kind, {name: settings[name] for name in settings if name not in grid}, grid)


def _keywords(text: str, whole: str) -> dict[str, Any]:
    """Literals only, and a bare word is text, since shells take quotes away. Nothing is run."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.List) and node.elts:
            return [value(each) for each in node.elts]
        return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)

    try:
        call = ast.parse(f"remedy({text})", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            settings = {each.arg: value(each.value) for each in call.keywords if each.arg}
            if len(settings) == len(call.keywords) and [] not in settings.values():
                return settings
    except (SyntaxError, ValueError):
        pass
    raise ValueError(f"cannot read the settings in {whole!r}: give each once, as SETTING=VALUE or SETTING=[VALUE, ...]")
