"""Networks of few weights, run eight at a time with one in each lane of a vector."""
