"""The audit: for each kind of failure, the catalogue of constructions and then a search."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path

from trainability.numerics.arguments import Progress, one_of, shown, whole_number
from trainability.numerics.files.storage import require_empty
from trainability.numerics.smooth.searching import search
from trainability.numerics.torch_compat import interruptible

from ..user_metric import Metric, MetricFailure, metric_name
from .judging import PairScores, as_metric, decisive, measure_gains, score_carefully, score_once, wrong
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
    examples = whole_number("examples", examples, least=0, most=MOST_EXAMPLES)
    seed = whole_number("seed", seed, least=0)
    wanted = _chosen_kinds(target, kinds)
    if out is not None:
        require_empty(Path(out).expanduser())
    verdicts: dict[str, AuditVerdict] = {}
    with small_work(), shown(progress) as report:
        for kind in wanted:
            verdicts[kind] = _verdict(
                metric, kind, seed, examples, lambda share: report("audit", len(verdicts) + share, len(wanted))
            )
    result = Audit(name, seed, verdicts, target)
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


def _verdict(
    metric: Metric | str, kind: str, seed: int, examples: int, report: Callable[[float], None]
) -> AuditVerdict:
    """Try the metric on the catalogue of this kind, and if none of that fools it, on a search."""
    function, listed = as_metric(metric), catalogue(kind)
    failures: Counter[str] = Counter()
    scored = 0

    @cache
    def mistake(recipe: PairRecipe) -> PairScores | None:
        """The metric's scores, if the pair is decisive and they get it wrong."""
        nonlocal scored
        report(min(mistake.cache_info().currsize / (len(listed) + examples), 1))
        if (pair := _decisive_pair(recipe)) is None:
            return None
        try:
            scores = score_once(function, pair, seed)
            scores = score_carefully(function, pair, seed) if wrong(kind, scores) else scores
        except MetricFailure as failure:
            failures[str(failure)] += 1
            return None
        scored += 1
        return scores if wrong(kind, scores) else None

    def confirmed(recipe: PairRecipe) -> Witness | None:
        if (scores := mistake(recipe)) is None or (pair := deepcopy(_decisive_pair(recipe))) is None:
            return None
        witness = Witness(pair, metric, metric_name(function), seed, measure_gains(pair, ROLLOUTS, seed), scores)
        return witness if witness.fooled else None

    # The catalogue's recipes are those that a search would shrink to.
    misjudged = {recipe: scores for recipe in listed if (scores := mistake(recipe))}
    # Against the outcome, a preference for the wrong checkpoint says more than a tie.
    ties = {recipe: wrong(kind, PairScores(scores.second, scores.first)) for recipe, scores in misjudged.items()}
    ranked = sorted(ties, key=ties.__getitem__) if SPACES[kind].target == "outcome" else misjudged
    witness = next(filter(None, map(confirmed, ranked)), None)
    if witness is None and examples:
        witness, _ = search(recipes(kind), confirmed, examples=examples, seed=seed)
    report(1)
    sources = [witness.pair.source, *(recipe.origin.source for recipe in misjudged)] if witness else []
    return AuditVerdict(kind, scored, witness, tuple(dict.fromkeys(sources)), dict(failures))


@lru_cache(maxsize=512)
def _decisive_pair(recipe: PairRecipe) -> Pair | None:
    """The pair, if it is decisive. That is the same for every metric, so it is measured once."""
    pair, rollouts = build_pair(recipe), SPACES[recipe.kind].rollouts
    return pair if pair and decisive(pair, measure_gains(pair, rollouts, _SCREENING_SEED)) else None
