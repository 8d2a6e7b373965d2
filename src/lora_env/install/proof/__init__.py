"""Prove that the trainer starts in a new environment, by importing its packages and by starting it."""
