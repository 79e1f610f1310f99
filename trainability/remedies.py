"""Remedies for loss of plasticity, which attach to any torch model and optimiser."""

from trainability.numerics.remedies.on_torch import Attached
from trainability.numerics.remedies.remedy import GradientLearner, Learner, Remedy, StepRule, WeightRole
from trainability.numerics.remedies.rules import (
    UPGD,
    ContinualBackprop,
    L2Init,
    NormalizeProject,
    ReDo,
    ResetHead,
    SelfNormalizedResets,
    ShrinkPerturb,
    Spectral,
    WeightClipping,
    WeightDecay,
)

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
