"""These modules get the locked files and hand them to uv."""
