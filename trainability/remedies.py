"""Remedies for loss of plasticity, which attach to any torch model and optimiser."""

from trainability.numerics.training.learners.protocol import GradientLearner, Learner, StepRule
from trainability.numerics.training.learners.torch_model.attached import Attached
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
from trainability.numerics.weight_roles import WeightRole

__all__ = [
    "UPGD",
    "Attached",
    "ContinualBackprop",
    "GradientLearner",
    "L2Init",
    "Learner",
    "NormalizeProject",
    "ReDo",
    "Remedy",
    "ResetHead",
    "SelfNormalizedResets",
    "ShrinkPerturb",
    "Spectral",
    "StepRule",
    "WeightClipping",
    "WeightDecay",
    "WeightRole",
]
