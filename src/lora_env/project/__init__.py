"""These modules read what a user's project asks for: its requirement lists and its settings."""
