"""These modules talk to package indexes and git hosts, cache the answers, and read remote wheels."""
