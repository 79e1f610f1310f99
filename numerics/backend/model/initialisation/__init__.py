"""Fresh weights for any model: from its own initialisers, or at the scale that its author chose."""
