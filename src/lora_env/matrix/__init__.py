"""These modules read the compatibility matrix and judge package versions against it.

Start with `load.py`, which reads the files, and `judge.py`, which gives the verdicts. Nothing here uses
the network or prints.
"""
