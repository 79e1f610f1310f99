"""The audit: for each kind of failure, the catalogue of constructions and then a search."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import lru_cache
from os import PathLike
from pathlib import Path

from trainability.numerics.arguments import one_of, whole_number
from trainability.numerics.files.folders import require_empty
from trainability.numerics.progress import Progress, silent
from trainability.numerics.runtime.thread_state import interruptible

from ..search import search
from ..user_metric import Metric, MetricFailure, metric_name
from .judging import PairScores, decisive, measure_gains, score_carefully, score_once, wrong
from .metrics import as_metric
from .pairs import Pair, build_pair, small_work
from .recipes import KINDS, SPACES, PairRecipe, catalogue, recipes
from .results import Audit, AuditVerdict
from .witness import ROLLOUTS, Witness

EXAMPLES = 30
MOST_EXAMPLES = 100_000
_SCREENING_SEED = 2**31 - 1
"""A witness is measured again on other batches, since a pair that was picked for a large gap may owe it to chance."""


@interruptible
def audit(
    metric: Metric | str,
    *,
    target: str = "gain",
    examples: int = EXAMPLES,
    seed: int = 0,
    kinds: str | Iterable[str] | None = None,
    out: str | PathLike[str] | None = None,
    progress: Progress = silent,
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
    function = as_metric(metric)
    examples = whole_number("examples", examples, least=0, most=MOST_EXAMPLES)
    seed = whole_number("seed", seed, least=0)
    wanted = _chosen_kinds(target, kinds)
    if out is not None:
        require_empty(Path(out).expanduser())
    verdicts: dict[str, AuditVerdict] = {}
    with small_work():
        for kind in wanted:
            trial = _Attempt(metric, kind, seed, examples)
            verdicts[kind] = trial.run(lambda share: progress("audit", len(verdicts) + share, len(wanted)))
    result = Audit(metric_name(function), seed, verdicts, target)
    if out is not None:
        result.save(out)
    return result


def _chosen_kinds(target: str, kinds: str | Iterable[str] | None) -> list[str]:
    offered = KINDS[one_of("target", target, KINDS)]
    named = list(offered if kinds is None else [kinds] if isinstance(kinds, str) else kinds)
    for kind in named:
        if kind not in offered:
            raise ValueError(f"the kind {kind} needs the target {SPACES[one_of('kind', kind, SPACES)].target}")
    if not named:
        raise ValueError(f"kinds is empty: choose from {', '.join(offered)}")
    return [kind for kind in offered if kind in named]


class _Attempt:
    """One metric against the pairs of one kind."""

    def __init__(self, metric: Metric | str, kind: str, seed: int, examples: int) -> None:
        self.metric, self.function = metric, as_metric(metric)
        self.kind, self.seed, self.examples = kind, seed, examples
        self.catalogue = catalogue(kind)
        self.mistakes: dict[PairRecipe, PairScores | None] = {}
        self.cases = 0
        self.failures: Counter[str] = Counter()

    def run(self, report: Callable[[float], None]) -> AuditVerdict:
        def misjudges(recipe: PairRecipe) -> bool:
            report(min(len(self.mistakes) / (len(self.catalogue) + self.examples), 1))
            if recipe not in self.mistakes:
                self.mistakes[recipe] = self._mistake(recipe)
            return self.mistakes[recipe] is not None

        def examine(recipe: PairRecipe) -> Witness | None:
            return self._confirmed(recipe) if misjudges(recipe) else None

        # The catalogue's recipes are those that a search would shrink to.
        misjudged = [recipe for recipe in self.catalogue if misjudges(recipe)]
        # Against the outcome, a preference for the wrong checkpoint says more than a tie.
        ranked = sorted(misjudged, key=self._is_tie) if SPACES[self.kind].target == "outcome" else misjudged
        witness = next(filter(None, map(examine, ranked)), None)
        if witness is None and self.examples:
            witness, _ = search(recipes(self.kind), examine, examples=self.examples, seed=self.seed)
        report(1)
        sources = [witness.pair.source, *(recipe.origin.source for recipe in misjudged)] if witness else []
        return AuditVerdict(self.kind, self.cases, witness, tuple(dict.fromkeys(sources)), dict(self.failures))

    def _is_tie(self, recipe: PairRecipe) -> bool:
        scores = self.mistakes[recipe]
        assert scores
        return wrong(self.kind, PairScores(scores.second, scores.first))

    def _mistake(self, recipe: PairRecipe) -> PairScores | None:
        """The metric's scores, if the pair is decisive and they get it wrong."""
        pair = _decisive_pair(recipe)
        if pair is None:
            return None
        try:
            suspect = wrong(self.kind, score_once(self.function, pair, self.seed))
            scores = score_carefully(self.function, pair, self.seed) if suspect else None
        except MetricFailure as failure:
            self.failures[str(failure)] += 1
            return None
        self.cases += 1
        return scores if scores and wrong(self.kind, scores) else None

    def _confirmed(self, recipe: PairRecipe) -> Witness | None:
        pair, scores = deepcopy(_decisive_pair(recipe)), self.mistakes[recipe]
        assert pair and scores
        gains = measure_gains(pair, ROLLOUTS, self.seed)
        witness = Witness(pair, self.metric, metric_name(self.function), self.seed, gains, scores)
        return witness if witness.fooled else None


@lru_cache(maxsize=512)
def _decisive_pair(recipe: PairRecipe) -> Pair | None:
    """The pair, if it is decisive. That is the same for every metric, so it is measured once."""
    pair, rollouts = build_pair(recipe), SPACES[recipe.kind].rollouts
    return pair if pair and decisive(pair, *measure_gains(pair, rollouts, _SCREENING_SEED)) else None
