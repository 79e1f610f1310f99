"""Hidden units: a trace of one forward pass, the layers and the wiring that it shows, and resets of units."""
