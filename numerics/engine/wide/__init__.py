"""Networks of many weights, run one at a time with a layer's units in the lanes."""
