"""The k-step gain: measuring it, its result, and what rounding does to small gains."""
