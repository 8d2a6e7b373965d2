"""One module for each command: it builds the request and prints the result."""
