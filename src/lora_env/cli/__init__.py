"""The command line: it turns arguments into a request, calls an operation and prints the result."""
