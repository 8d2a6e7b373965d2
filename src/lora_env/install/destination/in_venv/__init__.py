"""This code is copied into a venv and runs in its Python, not in ours."""
