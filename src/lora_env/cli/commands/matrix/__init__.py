"""Each `matrix` subcommand has a module here, which builds its request and prints its outcome."""
