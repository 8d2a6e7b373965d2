"""This code is copied into a venv and runs in that venv's Python, so it cannot import lora-env."""
