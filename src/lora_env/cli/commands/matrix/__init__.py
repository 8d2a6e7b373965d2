"""One module for each `matrix` subcommand."""
