"""The theorems and their proofs. Nothing here is trusted but the statements."""
