"""The larger steps of the operations, most of which several commands share."""
