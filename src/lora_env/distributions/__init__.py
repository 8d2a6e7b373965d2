"""These modules read a wheel or a source tree without running any of it."""
