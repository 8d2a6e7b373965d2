"""These modules check what building a package from source needs, and build the extensions of torch."""
