"""These modules find the faults in a matrix folder without using the network.

`run.py` is the entry point. `reading.py` finds malformed values with the matrix's own readers, and then a
module for each kind of file checks what those readers cannot, such as rows that contradict each other.
"""
