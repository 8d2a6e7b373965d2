"""These modules choose the lock that fits a machine, and turn that lock into a working environment."""
