"""The paper's study: train continually, measure gains and diagnostics, and score the rankings."""
