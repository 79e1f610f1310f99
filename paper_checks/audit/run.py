"""`audit`: for each kind of pair, the catalogue of constructions and then a search."""

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from os import PathLike
from typing import TYPE_CHECKING, Any

from trainability.numerics.arguments import Progress, one_of, shown, whole_number
from trainability.numerics.files.storage import empty_folder
from trainability.numerics.instances.storing import FORMAT
from trainability.numerics.quantities import SCOPE_OF_READINESS
from trainability.numerics.result import Result, frame
from trainability.numerics.smooth.searching import search
from trainability.numerics.torch_compat import interruptible

from ..user_metric import Metric, MetricFailure, metric_name
from .pairs import SPACES, TARGETS, Pair, Recipe, build_pair, catalogue, recipes
from .witness import ROLLOUTS, Witness, as_metric, decisive, misjudged, small_work, with_gains, with_scores

if TYPE_CHECKING:
    from pandas import DataFrame

_SCREENING_SEED = 2**31 - 1
_FAILINGS = {
    "labels": "misjudges a change of labels",
    "noise": "misjudges gradient noise",
    "curvature": "misjudges curvature",
    "scale": "changes when the gain does not",
    "start": "misjudges a bad start",
    "recovery": "misjudges a recovery",
    "rank": "misjudges a learner of low rank",
}


@dataclass(frozen=True, repr=False)
class AuditVerdict:
    """How a metric fared on one kind of pair."""

    kind: str
    cases: int
    """The distinct pairs that descent tells clearly apart, and that the metric scored."""
    witness: Witness | None
    """None if no pair fooled the metric."""
    sources: tuple[str, ...]
    """The kinds of network on which a witness was found."""
    failures: dict[str, int]
    """On how many pairs the metric raised, gave no finite number or changed the model, by message."""

    @property
    def falsified(self) -> bool:
        return self.witness is not None

    @property
    def status(self) -> str:
        """One of "falsified", "survived", and "untested" if the metric scored no pair."""
        return "falsified" if self.falsified else "survived" if self.cases else "untested"

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        plain = {name: getattr(self, name) for name in ("kind", "status", "falsified", "cases", "failures")}
        return plain | {"summary": str(self), "sources": list(self.sources)}

    def __repr__(self) -> str:
        if self.falsified:
            return f"falsified, {_FAILINGS[self.kind]}"
        return f"no counterexample in {self.cases:,} cases" if self.cases else "untested"


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """What `audit` found: a verdict for each kind of pair."""

    metric: str
    seed: int
    verdicts: dict[str, AuditVerdict]
    target: str

    @property
    def falsified(self) -> bool:
        """Whether some kind has a witness."""
        return bool(self.witnesses)

    @property
    def survived(self) -> bool:
        """Tested on every kind, with no counterexample. That is evidence, not a proof."""
        return all(verdict.status == "survived" for verdict in self.verdicts.values())

    @property
    def witnesses(self) -> list[Witness]:
        """One for each kind that has any."""
        return [verdict.witness for verdict in self.verdicts.values() if verdict.witness]

    @property
    def failures(self) -> dict[str, int]:
        """The verdicts' failures together, the commonest first."""
        return dict(sum((Counter(verdict.failures) for verdict in self.verdicts.values()), Counter()).most_common())

    def save(self, folder: str | PathLike[str]) -> None:
        """Write to a new or empty `folder`: this summary, and each witness in a folder named after its kind."""
        target = empty_folder(folder)
        for witness in self.witnesses:
            witness.save(target / witness.kind)
        FORMAT.write(target / "audit.json", self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """What `audit.json` holds."""
        return {
            "format_version": FORMAT.version,
            **{name: getattr(self, name) for name in ("metric", "target", "seed", "falsified", "survived", "failures")},
            "verdicts": {kind: verdict.to_dict() for kind, verdict in self.verdicts.items()},
            "witnesses": [witness.to_dict() for witness in self.witnesses],
        }

    def to_frame(self) -> "DataFrame":
        """A row for each kind of pair."""
        rows = {
            kind: (each.status, each.cases, sum(each.failures.values()), str(each), str(each.witness or ""))
            for kind, each in self.verdicts.items()
        }
        return frame(rows, "kind", ["status", "cases", "failures", "summary", "witness"])

    def _headline(self) -> list[str]:
        status = "survived, which is no proof" if self.survived else "not fully tested"
        return [f"{self.metric}: {'falsified' if self.falsified else status} (target {self.target}, seed {self.seed})"]

    def _remarks(self) -> list[str]:
        failures = [f"  on {count:,} pairs, {message}" for message, count in self.failures.items()]
        return failures[:3] + [SCOPE_OF_READINESS] * (self.target == "gain")

    def _rows(self) -> list[str]:
        rows = [f"  {kind:<10} {verdict}" for kind, verdict in self.verdicts.items()]
        return rows + [f"Witness of {witness.kind}: {witness}" for witness in self.witnesses]


@interruptible
def audit(
    metric: Metric | str,
    *,
    target: str = "gain",
    examples: int = 30,
    seed: int = 0,
    kinds: str | Iterable[str] | None = None,
    out: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Look for two cases that the metric ties or misorders, although training does clearly better on one.

    Gains must differ by 0.25, and final losses by 0.25 and by half. Either must also differ by five standard errors.
    Scores tie if they differ by less than 10⁻¹¹ of their size. Under "scale", a metric fails if it changes by more
    than 10⁻⁴ of its size. A metric that is random is averaged over up to 32 calls. Every model is a small float64
    `nn.Sequential` with one output.

    Args:
        metric: `metric(model, inputs, labels, loss) -> float`, higher for more trainable. It is given copies, and may
            declare keyword-only `batch_size`, `lr`, `steps` and `seed`. Or a built-in diagnostic's name; one that is
            lower for more trainable is negated. "gain" and "outcome" are the measured targets themselves, as controls.
        target: What the metric should predict. With "gain" the cases are two tasks for one checkpoint, with gains far
            apart. With "outcome" they are two checkpoints on one task, of which one ends at a clearly higher loss.
        examples: How many pairs to search for each kind, after the fixed ones have been tried.
        seed: The seed of the search and of the metric's random numbers.
        kinds: What the two cases of a pair differ in; by default all of the target's kinds. The gain has "labels",
            "noise", "curvature" and "scale", and the outcome has "start", "recovery" and "rank".
        out: A new or empty folder for the result and its witnesses.
        progress: Called with a label, the work done and the work in all.

    >>> audit("effective_rank", kinds="labels").falsified
    True
    """
    name = metric_name(as_metric(metric))
    examples = whole_number("examples", examples, least=0, most=100_000)
    seed = whole_number("seed", seed, least=0)
    wanted = _chosen_kinds(target, kinds)
    folder = None if out is None else empty_folder(out)
    with small_work(), shown(progress) as report:
        verdicts = {kind: _verdict(metric, kind, seed, examples, report) for kind in wanted}
    result = Audit(name, seed, verdicts, target)
    if folder:
        result.save(folder)
    return result


def _chosen_kinds(target: str, kinds: str | Iterable[str] | None) -> list[str]:
    one_of("target", target, TARGETS)
    offered = [kind for kind in SPACES if SPACES[kind].target == target]
    named = offered if kinds is None else [kinds] if isinstance(kinds, str) else kinds
    if not (chosen := [one_of(f"kind, for the target {target},", kind, offered) for kind in named]):
        raise ValueError("kinds is empty")
    return chosen


def _verdict(metric: Metric | str, kind: str, seed: int, examples: int, report: Progress) -> AuditVerdict:
    """Try the metric on the catalogue of this kind, and if none of that fools it, on a search."""
    function, listed = as_metric(metric), catalogue(kind)
    failures: Counter[str] = Counter()
    scored, planned = 0, len(listed) + examples

    @cache
    def mistake(recipe: Recipe) -> Pair | None:
        """The pair with the metric's scores, if it is decisive and they get it wrong."""
        nonlocal scored
        report(kind, min(scored, planned), planned)
        if (pair := _decisive_pair(recipe)) is None:
            return None
        try:
            # One call clears most pairs, but one unlucky draw must not count against a metric that samples.
            if misjudged(pair := with_scores(pair, function, seed, [1])):
                pair = with_scores(pair, function, seed)
        except MetricFailure as failure:
            failures[str(failure)] += 1
            return None
        scored += 1
        return pair if misjudged(pair) else None

    def confirmed(pair: Pair | None) -> Witness | None:
        """A pair that was picked for a large gap may owe it to chance, so it is measured again on other batches."""
        if pair and decisive(pair := with_gains(deepcopy(pair), ROLLOUTS, seed)):
            return Witness(**vars(pair), metric=metric, name=metric_name(function), seed=seed)
        return None

    def says_less(pair: Pair) -> bool:
        """A tie says less than a preference for the wrong case."""
        return misjudged(replace(pair, cases=pair.cases[::-1]))

    # The catalogue's recipes are those that a search would shrink to.
    mistakes = sorted(filter(None, map(mistake, listed)), key=says_less)
    witness = next(filter(None, map(confirmed, mistakes)), None)
    witness = witness or search(recipes(kind), lambda each: confirmed(mistake(each)), examples=examples, seed=seed)
    report(kind, planned, planned)
    sources = dict.fromkeys(pair.source for pair in (witness, *mistakes)) if witness else ()
    return AuditVerdict(kind, scored, witness, tuple(sources), dict(failures))


@lru_cache(maxsize=512)
def _decisive_pair(recipe: Recipe) -> Pair | None:
    """The pair, if it is decisive. That is the same for every metric, so it is measured once."""
    pair = build_pair(recipe)
    return pair if pair and decisive(with_gains(pair, SPACES[recipe.kind].rollouts, _SCREENING_SEED)) else None
