"""`audit`: for each kind of pair, the catalogue of constructions and then a search."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from os import PathLike
from typing import TYPE_CHECKING, Any

from trainability.numerics.arguments import Progress, one_of, shown, whole_number
from trainability.numerics.files.storage import empty_folder
from trainability.numerics.quantities import SCOPE_OF_READINESS
from trainability.numerics.result import Result, frame
from trainability.numerics.smooth.searching import search
from trainability.numerics.torch_compat import interruptible

from ..user_metric import Metric, MetricFailure, metric_name
from .pairs import SPACES, TARGETS, Pair, Recipe, build_pair, catalogue, recipes
from .witness import FORMAT, ROLLOUTS, Witness, as_metric, decisive, misjudged, small_work, with_gains, with_scores

if TYPE_CHECKING:
    from pandas import DataFrame

_SCREENING_SEED = 2**31 - 1
"""A witness is measured again on other batches, since a pair that was picked for a large gap may owe it to chance."""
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
        failed = f"; the metric failed on {sum(self.failures.values()):,} pairs" if self.failures else ""
        if self.falsified:
            return f"falsified, {_FAILINGS[self.kind]} (on {', '.join(self.sources)}){failed}"
        return (f"no counterexample in {self.cases:,} cases" if self.cases else "untested") + failed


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
        failures = list(self.failures.items())[:3]
        scope = [SCOPE_OF_READINESS] if self.target == "gain" else []
        return [*(f"  on {count:,} pairs, {message}" for message, count in failures), *scope]

    def _rows(self) -> list[str]:
        verdicts = self.verdicts.values()
        return [f"  {each.kind:<10} {each}" + f"\n{'':13}{each.witness}" * each.falsified for each in verdicts]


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
    """Look for two cases that the metric ties or misorders although descent tells them clearly apart.

    Args:
        metric: A built-in diagnostic's name, or `metric(model, inputs, labels, loss) -> float`, higher for more
            trainable. It may also declare keyword-only `batch_size`, `lr`, `steps` and `seed`.
        target: What the metric should predict. With "gain" the cases are two tasks for one checkpoint, with gains far
            apart. With "outcome" they are two checkpoints on one task, of which one ends at a clearly higher loss.
        examples: How many pairs to search for each kind, after every construction has been tried.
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
    verdicts: dict[str, AuditVerdict] = {}
    with small_work(), shown(progress) as report:

        def show(share: float) -> None:
            report("audit", len(verdicts) + share, len(wanted))

        for kind in wanted:
            verdicts[kind] = _verdict(metric, kind, seed, examples, show)
    result = Audit(name, seed, verdicts, target)
    if folder:
        result.save(folder)
    return result


def _chosen_kinds(target: str, kinds: str | Iterable[str] | None) -> list[str]:
    one_of("target", target, TARGETS)
    offered = [kind for kind in SPACES if SPACES[kind].target == target]
    named = list(offered if kinds is None else [kinds] if isinstance(kinds, str) else kinds)
    for kind in named:
        if kind not in offered:
            raise ValueError(f"the kind {kind} needs the target {SPACES[one_of('kind', kind, SPACES)].target}")
    if not named:
        raise ValueError(f"kinds is empty: choose from {', '.join(offered)}")
    return [kind for kind in offered if kind in named]


def _verdict(metric: Metric | str, kind: str, seed: int, examples: int, show: Callable[[float], None]) -> AuditVerdict:
    """Try the metric on the catalogue of this kind, and if none of that fools it, on a search."""
    function, listed = as_metric(metric), catalogue(kind)
    failures: Counter[str] = Counter()
    scored = 0

    @cache
    def mistake(recipe: Recipe) -> Pair | None:
        """The pair with the metric's scores, if it is decisive and they get it wrong."""
        nonlocal scored
        show(min(mistake.cache_info().currsize / (len(listed) + examples), 1))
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
        if pair is None:
            return None
        measured = with_gains(deepcopy(pair), ROLLOUTS, seed)
        witness = Witness(**vars(measured), metric=metric, name=metric_name(function), seed=seed)
        return witness if witness.fooled else None

    def says_less(pair: Pair) -> bool:
        """Against the outcome, a tie says less than a preference for the wrong checkpoint."""
        return pair.target == "outcome" and misjudged(replace(pair, cases=pair.cases[::-1]))

    # The catalogue's recipes are those that a search would shrink to.
    mistakes = list(filter(None, map(mistake, listed)))
    witness = next(filter(None, map(confirmed, sorted(mistakes, key=says_less))), None)
    witness = witness or search(recipes(kind), lambda each: confirmed(mistake(each)), examples=examples, seed=seed)
    show(1)
    sources = dict.fromkeys(pair.source for pair in (witness, *mistakes)) if witness else ()
    return AuditVerdict(kind, scored, witness, tuple(sources), dict(failures))


@lru_cache(maxsize=512)
def _decisive_pair(recipe: Recipe) -> Pair | None:
    """The pair, if it is decisive. That is the same for every metric, so it is measured once."""
    pair = build_pair(recipe)
    return pair if pair and decisive(with_gains(pair, SPACES[recipe.kind].rollouts, _SCREENING_SEED)) else None
