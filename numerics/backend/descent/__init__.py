"""Steps of an optimiser on copies of a model's weights."""
