"""The steps of `extract`: which video each file is, what there is to do, and doing it."""
