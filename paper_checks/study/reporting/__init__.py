"""What a reader gets: the results object, tables, figures, and verdicts on the empirical claims."""
