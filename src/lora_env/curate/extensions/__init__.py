"""Filling the files in `matrices/extensions/` from wheels and release pages, and checking them."""
