"""The background threads, and the answers that they share."""

import threading

import pytest

from lora_env.resolve.fetch.once import Once
from lora_env.resolve.fetch.workers import Workers


def test_submitted_work_waits_for_start_and_then_runs_in_parallel():
    workers, together = Workers(3), threading.Barrier(4)
    threads = threading.active_count()
    for _ in range(3):
        workers.submit(lambda: together.wait(60))
    assert threading.active_count() <= threads
    workers.start()
    together.wait(60)
    workers.close()


def test_an_answer_or_a_failure_is_worked_out_once():
    once, runs = Once(), []

    def failing():
        runs.append("failing")
        raise ValueError("no")

    for _ in range(2):
        assert once("a", lambda: runs.append("a") or 1) == 1
        with pytest.raises(ValueError, match="no"):
            once("b", failing)
    assert runs == ["a", "failing"]
