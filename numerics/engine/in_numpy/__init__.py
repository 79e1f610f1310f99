"""The engine's networks in plain numpy: passes for the diagnostics, and rollouts in float64."""
