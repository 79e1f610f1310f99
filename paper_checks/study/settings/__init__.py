"""A study's settings under their flat names, and the presets and TOML files that choose them."""
