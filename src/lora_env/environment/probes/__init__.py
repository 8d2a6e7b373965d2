"""These modules run short tests in an environment's own Python."""
