"""These modules find and download the locked files, and hand them to uv to install."""
