"""These modules read what a compiled library was built for."""
