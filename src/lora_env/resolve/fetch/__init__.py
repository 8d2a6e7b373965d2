"""These modules fetch the releases and the metadata that the solver asks for."""
