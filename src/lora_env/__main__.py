"""The program's start. A sync or a lock that has nothing to do is answered before the rest is imported."""

import atexit
import contextlib
import gc
import os
import sys


def _show(answer: str) -> None:
    encoding = sys.stdout.encoding
    with contextlib.suppress(BrokenPipeError):
        print(answer.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _import_msgspec() -> None:
    """As if typing_extensions were not installed. It would load that, for types that we do not use."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        try:
            import msgspec  # noqa: F401
        finally:
            del sys.modules["typing_extensions"]


def main() -> int:
    # Nearly all that a command makes lives until it ends, so collecting often only costs time.
    gc.set_threshold(200_000, 20, 20)
    sys.setswitchinterval(0.03)  # Our threads wait for the network, and none is in a hurry for its turn.
    return _answer(sys.argv[1:])


def start() -> None:
    """`main`, and then an exit that does not free each object in turn. Exit handlers still run."""
    codes: list[int] = []

    def leave() -> None:
        for code in codes:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            os._exit(code)

    atexit.register(leave)  # First, so that it runs last.
    codes.append(main())
    sys.exit(codes[0])


def _answer(arguments: list[str]) -> int:
    if arguments[:1] == ["sync"] and sys.stdout:
        from lora_env.install.stamp import cached_output

        if (answer := cached_output(arguments)) is not None:
            _show(answer)
            return 0
    elif arguments[:1] == ["lock"] and sys.stdout:
        from lora_env.cli import lock_stamp

        if (kept := lock_stamp.cached_output(arguments)) is None:
            _import_msgspec()
            return lock_stamp.remembering(arguments)
        _show(kept[0])
        return kept[1]
    from lora_env.cli.main import main as run

    return run()


if __name__ == "__main__":
    start()
