"""The words of `trainability.proofs`: letters, operations on them, propositions, and the quantities of SGD.

Nothing here is trusted. Each word only builds a term of the checker's language, and checks a user's arguments.
"""
