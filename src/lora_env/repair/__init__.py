"""These modules change an environment that already exists, for `check --fix` and `sync --system`."""
