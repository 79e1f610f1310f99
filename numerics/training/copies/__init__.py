"""Training copies of any torch model from several starting points: one by one, or stacked where that is faster."""
