"""Short forms that the tables, the diff and the page share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lora_env.matrix.evidence import Run
from lora_env.matrix.stacks import Stack
from lora_env.target import Gpu, numbers


def python_range(pythons: Iterable[str]) -> str:
    """`3.9-3.13`, or `3.9 3.11` where one is missing."""
    spans: list[list[str]] = []
    for python in sorted(set(pythons), key=numbers):
        if spans and numbers(spans[-1][-1])[-1] + 1 == numbers(python)[-1]:
            spans[-1][1:] = [python]
        else:
            spans.append([python])
    return " ".join("-".join(span) for span in spans)


def some_cards(cards: Sequence[Gpu], most: int = 3) -> str:
    names = [card.name for card in cards]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def run_in_words(run: Run) -> str:
    where = " and driver ".join(filter(None, (run.gpu, run.driver))) or "no GPU"
    return f"{run.level} on {run.date}, with {where}, Python {run.python}: {' '.join(run.packages)}"


def stack_as_json(stack: Stack) -> dict[str, object]:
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
