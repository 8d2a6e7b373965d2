"""Short descriptions that `matrix list`, `matrix diff` and the web page share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lora_env.matrix.evidence import Run
from lora_env.matrix.stacks import Stack
from lora_env.target import Gpu, numbers


def python_range(pythons: Iterable[str]) -> str:
    """Return Python versions as a range such as `3.9-3.13`, or as `3.9 3.11` where there is a gap."""
    spans: list[list[str]] = []
    for python in sorted(set(pythons), key=numbers):
        if spans and numbers(spans[-1][-1])[-1] + 1 == numbers(python)[-1]:
            spans[-1][1:] = [python]
        else:
            spans.append([python])
    return " ".join("-".join(span) for span in spans)


def some_cards(cards: Sequence[Gpu], most: int = 3) -> str:
    """Return the names of the first few cards, and the number of the others."""
    names = [card.name for card in cards]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def run_in_words(run: Run) -> str:
    """Return one line that describes a recorded run."""
    where = " and driver ".join(filter(None, (run.gpu, run.driver))) or "no GPU"
    return f"{run.level} on {run.date}, with {where}, Python {run.python}: {' '.join(run.packages)}"


def stack_as_json(stack: Stack) -> dict[str, object]:
    """Return a stack as `--json` shows it."""
    return {
        "id": stack.id,
        "torch": str(stack.torch),
        "flavour": stack.flavour.name,
        "backends": list(stack.backends),
        "platform": stack.platform,
        "index": stack.index,
        "runtime": stack.runtime,
        "driver": stack.driver,
        "pythons": list(stack.pythons),
        "architectures": list(stack.architectures),
        "cells": {
            column: {"unavailable": cell.unavailable}
            if cell.unavailable
            else {"package": cell.package, "versions": str(cell.versions), "index": cell.index}
            for column, cell in stack.cells.items()
        },
        "evidence": stack.evidence,
        "source": stack.source,
    }
