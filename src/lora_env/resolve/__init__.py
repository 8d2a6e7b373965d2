"""This package turns requirements, a target and the matrix into a lock. `locker.Locker` is the way in."""
