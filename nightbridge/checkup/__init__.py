"""`nightbridge doctor`: whether this machine can run a search. It starts in `checks.py`."""
