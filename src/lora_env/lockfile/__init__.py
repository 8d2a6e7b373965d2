"""These modules define a lock, its file format, and the folder that holds locks."""
