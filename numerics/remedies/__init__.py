"""Remedies for loss of plasticity. Each is written once, against a `Learner`, which torch and the engine both offer."""
