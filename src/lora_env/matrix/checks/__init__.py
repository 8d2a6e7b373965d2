"""These modules hold the judge's checks, one module for each kind of question.

`matrix add` copies some of their messages into the `unavailable` cells of generated stacks. Rewording such
a message changes those rows' digests, which voids their recorded runs. A finding's `fix` is never copied.
"""
