"""One function for each command: a typed request goes in, and a result comes out."""
