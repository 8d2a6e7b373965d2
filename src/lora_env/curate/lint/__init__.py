"""These modules find the faults in a matrix folder without using the network."""
