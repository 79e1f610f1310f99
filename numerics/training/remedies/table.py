"""The remedies by name. To add one to the benchmarks, write its class and name it here."""

from trainability.numerics.training.remedies.on_units.continual_backprop import ContinualBackprop
from trainability.numerics.training.remedies.on_units.redo import ReDo
from trainability.numerics.training.remedies.on_units.self_normalized_resets import SelfNormalizedResets
from trainability.numerics.training.remedies.on_weights.l2_init import L2Init
from trainability.numerics.training.remedies.on_weights.normalize_project import NormalizeProject
from trainability.numerics.training.remedies.on_weights.reset_head import ResetHead
from trainability.numerics.training.remedies.on_weights.shrink_perturb import ShrinkPerturb
from trainability.numerics.training.remedies.on_weights.spectral import Spectral
from trainability.numerics.training.remedies.on_weights.upgd import UPGD
from trainability.numerics.training.remedies.on_weights.weight_clipping import WeightClipping
from trainability.numerics.training.remedies.on_weights.weight_decay import WeightDecay
from trainability.numerics.training.remedies.remedy import Remedy

REMEDIES: dict[str, type[Remedy]] = {
    "none": Remedy,
    "weight_decay": WeightDecay,
    "shrink_perturb": ShrinkPerturb,
    "l2_init": L2Init,
    "weight_clipping": WeightClipping,
    "normalize_project": NormalizeProject,
    "spectral": Spectral,
    "upgd": UPGD,
    "reset_head": ResetHead,
    "redo": ReDo,
    "self_normalized_resets": SelfNormalizedResets,
    "continual_backprop": ContinualBackprop,
}
