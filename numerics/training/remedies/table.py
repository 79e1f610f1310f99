"""The remedies by name. To add one to the benchmarks, write its class and name it here."""

from .on_units.continual_backprop import ContinualBackprop
from .on_units.redo import ReDo
from .on_units.self_normalized_resets import SelfNormalizedResets
from .on_weights.l2_init import L2Init
from .on_weights.normalize_project import NormalizeProject
from .on_weights.reset_head import ResetHead
from .on_weights.shrink_perturb import ShrinkPerturb
from .on_weights.spectral import Spectral
from .on_weights.upgd import UPGD
from .on_weights.weight_clipping import WeightClipping
from .on_weights.weight_decay import WeightDecay
from .remedy import Remedy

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
