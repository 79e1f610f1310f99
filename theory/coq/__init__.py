"""Theorems as Coq files that stand alone, so that Coq has the last word on a proof.

To believe such a file, trust Coq and read its opening. To believe that the opening says what our statement says, read
`statement`, `meanings` and the Coq definitions that they name. The rest can only make Coq reject a true theorem. The
tests prove in Coq that each property which a theorem may assume, such as smoothness, is met by something.
"""
