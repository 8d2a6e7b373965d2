"""All work on the matrix itself: deriving, writing, verifying, linting, querying and publishing it."""
