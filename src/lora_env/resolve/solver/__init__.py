"""These modules resolve the dependencies around one build of torch."""
