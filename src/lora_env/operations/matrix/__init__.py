"""Each `matrix` subcommand is one function in the module of its name. `filters` and `writable` are shared."""
