"""How an operation speaks while it is still at work."""

from __future__ import annotations

from collections.abc import Iterable

from lora_env.findings import Finding


class Listener:
    """A listener receives what cannot wait for an operation's result. This base class ignores all of it.

    An operation that has more to announce, or a question to ask, defines a subclass beside its request.
    """

    def progress(self, text: str) -> None:
        """Receive one line that says what is being done now. Several threads may call this."""

    def notice(self, findings: Iterable[Finding]) -> None:
        """Receive findings that the user must see even if the operation fails later."""
