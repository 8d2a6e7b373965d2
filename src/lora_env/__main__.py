"""The program's entry point."""

import contextlib
import sys

from lora_env.install.stamp import cached_output


def main() -> int:
    """Run the command line, and return the exit code."""
    arguments = sys.argv[1:]
    if arguments[:1] == ["sync"] and sys.stdout and (output := cached_output(arguments)) is not None:
        encoding = sys.stdout.encoding
        with contextlib.suppress(OSError):  # The reader of a pipe may have gone.
            print(output.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
        return 0

    # A sync that its stamp answers would spend most of its time on this import.
    from lora_env.cli.main import main as run_command

    return run_command(arguments)


start = main
"""The name that the `lora-env` scripts of existing editable installs call."""

if __name__ == "__main__":
    sys.exit(main())
