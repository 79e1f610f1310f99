"""What the paper reports, to set beside our figures. No verdict is drawn from these numbers."""

READINESS = "readiness_sampled"
"""Optimization readiness as the paper estimates it."""

BASELINES = ("effective_rank", "energy_rank", "entk_rank", "hessian_rank", "active_fraction")
"""The diagnostics that the paper compares it with."""

TABLE_2: dict[str, dict[str, dict[int, float]]] = {
    "scr": {
        READINESS: {1: 0.987, 10: 0.988, 100: 0.977},
        "effective_rank": {1: 0.698},
        "energy_rank": {1: 0.689},
        "entk_rank": {1: 0.765, 10: 0.768, 100: 0.779},
        "hessian_rank": {1: 0.734},
        "active_fraction": {1: 0.671},
    },
    "pmnist": {
        READINESS: {1: 0.906, 10: 0.905, 100: 0.899},
        "effective_rank": {1: 0.858, 10: 0.864, 100: 0.873},
        "energy_rank": {1: 0.828},
        "hessian_rank": {1: 0.821},
        "active_fraction": {1: 0.346},
    },
}
"""Accuracy by testbed, diagnostic and horizon, as far as readers of the full text have quoted it."""
