"""What a reader gets: the results object, tables, figures, and verdicts on the paper's claims."""
