"""These modules write a lock, or its files, for use on another machine or by another installer."""
