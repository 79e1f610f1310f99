"""`balanced` is stuck at any depth, for any activation that takes the few values asked of it.

The first hidden layer has the weights Zᵀ, each later one (H⁺Z)ᵀ, and the last has Z′ in place of Z. So X(k), the
output of k layers times H⁺, is what the next layer multiplies by Z or Z′.
"""

from trainability.theory.checker.facts import M, P, Q
from trainability.theory.checker.notation import equal, identity, named, number, scalars, size, table
from trainability.theory.checker.symbols import i, j, k, n, relu, x
from trainability.theory.checker.terms import Definition, Symbol, Term
from trainability.theory.proving import apply, assume, conclude, have, induction, instance, theorem, use
from trainability.theory.theorems.networks import DEEP, UNIT_LABELS, any_features, descent_from_zero_head, y
from trainability.theory.theorems.ranks import effective_rank, gram, high, low, mu, nearly_flat, s, t
from trainability.theory.theorems.scalars import relu_is_onto, relu_preimage
from trainability.theory.theorems.zero_head import no_gain

from .blocks import BALANCED_LABELS, EVEN, ExplicitMatrices, Widening, explicitly, halves, labels
from .stuck import REST, A, projections

depth, (shift,) = size("depth"), scalars("shift")
EARLY, LAST = Widening(n), Widening(n, mark="′")
activation, preimage, carried = Symbol("act", 1), Symbol("preimage", 1), Symbol("X", 1, (n, n))

_layer = Definition("layer", (M,), table(activation(M[i, j]), i, j), "the activation of each entry")
_others = identity(n) - A
_early = named(
    "H", ((1 + shift) * A + _others) @ EARLY.matrix, "a shifted identity, which each layer but the last is to output"
)
_last = named(
    "F", ((2 + shift) * A + REST) @ LAST.matrix, "the balanced features, shifted, which the last layer is to output"
)
_wanted = named("Z", table(preimage(_early[i, j]), i, j), "the pre-activations that give H")
_last_wanted = named(
    "Z′", table(preimage(_last[i, j]), i, j), "the pre-activations that give F, in place of Z in the last layer"
)
_undo = named("H⁺", EARLY.matrix.T @ (A / (1 + shift) + _others) / s**2, "a right inverse of H")
_hidden = Definition(
    "hidden",
    (k,),
    _layer(carried(k) @ _wanted),
    "the output of layer k + 1, unless it is the last; the first has the weights Zᵀ and later ones (H⁺Z)ᵀ",
)
_least_rank = 9 * (n - 1) / 10
_SMALL_SHIFT = (shift >= number(-1, 100), shift <= number(1, 100))
_REACHED = [equal(activation(preimage(each[i, j])), each[i, j]) for each in (_early, _last)]


def _high_rank(outputs: Term, base: int, rest: Term, widening: Widening) -> None:
    """Show the effective rank of a layer that outputs ((base + shift)·A + rest)·T."""
    level = base + shift
    core = level * A + rest
    use(
        nearly_flat(),
        {M: outputs, P: A, Q: rest, s: widening.level, mu: level, high: 1, low: n - base, t: n + shift},
        core @ widening.gram @ core.T + widening.level**2 * gram(level, A, rest),
    )


@theorem("A network of any depth, with hidden weights θ and representation Φ(θ), is stuck under {loss} at high rank")
def any_depth(loss: str) -> None:
    representation, stuck = any_features(DEEP.after(0)[0]), no_gain(DEEP, loss)
    assume(*BALANCED_LABELS, n >= 4, *EARLY.properties[1:], *LAST.properties[1:], *_SMALL_SHIFT, *_REACHED)
    assume(equal(carried(0), identity(n)), equal(carried(k + 1), _hidden(k) @ _undo))
    assume(equal(representation, _layer(carried(depth - 1) @ _last_wanted)), *descent_from_zero_head(DEEP, loss))
    conclude(effective_rank(_hidden(k)) >= _least_rank, effective_rank(representation) >= _least_rank)
    conclude(*stuck.statement.conclusions, equal(carried(k), identity(n)))

    # Each layer undoes the one before it, so the early layers output H and the last outputs F.
    reaches, reaches_last = (table(line, i, j) for line in _REACHED)
    have(1 + shift > 0)
    have(equal(_early @ _undo, identity(n)), EARLY.gram)
    (restored,) = induction(k, [equal(carried(k), identity(n))], reaches @ _undo)
    instance(restored, {k: depth - 1})
    have(equal(_hidden(k), _early))
    have(equal(representation, _last), reaches_last)

    *_, kills, also_kills, _ = apply(projections())
    _high_rank(_early, 1, _others, EARLY)
    _high_rank(_last, 2, REST, LAST)
    apply(stuck, {}, UNIT_LABELS, kills, also_kills)


_SIZES = (EVEN, n >= 4, *EARLY.sizes, LAST.scale > 0)


@theorem("The layers of balanced exist at every valid size")
def _layers_exist() -> None:
    assume(*_SIZES)
    conclude(*LAYERS.fill(*BALANCED_LABELS, *EARLY.properties, *LAST.properties))

    apply(halves())
    EARLY.show_properties()
    LAST.show_properties()


@theorem("ReLU takes the values asked of it")
def _relu_layers_exist() -> None:
    assume(*_SIZES)
    conclude(*_layers_exist().statement.conclusions, *RELU_LAYERS.fill(*_SMALL_SHIFT))

    apply(_layers_exist())
    use(projections(), {y: labels}, giving=7)
    for line in RELU_LAYERS.fill(*_REACHED):
        apply(relu_is_onto(), {x: line.args[1]}, giving=conclude(line, line.args[0].arguments[0] ** 2 > 0))


LAYERS = ExplicitMatrices({y: labels} | EARLY.values | LAST.values, _layers_exist)
RELU_LAYERS = ExplicitMatrices(
    {**LAYERS.values, shift: number(0), activation(x): relu(x), preimage(x): relu_preimage},
    _relu_layers_exist,
    "with ReLU",
)
"""With these, nothing is assumed of the activation."""


@theorem("A ReLU network of any depth is stuck under {loss} at high rank, with no pre-activation on the kink")
def with_relu(loss: str) -> None:
    general = explicitly(any_depth(loss), RELU_LAYERS)
    assume(*general.statement.assumptions)
    *lines, restored = general.statement.conclusions
    before_activation = RELU_LAYERS.fill(carried(k) @ _wanted, carried(depth - 1) @ _last_wanted)
    conclude(*lines, *(each[i, j] ** 2 > 0 for each in before_activation))

    apply(general)
    apply(_relu_layers_exist())
    instance(restored, {k: depth - 1})
