"""One function for each command: a typed request goes in, and an outcome comes out.

Nothing here reads arguments or prints. What cannot wait for the outcome goes to a `Listener`, and the
steps that several operations share are in `steps/`.
"""
