"""These modules find out what building a package from source needs, and whether this machine has it."""
