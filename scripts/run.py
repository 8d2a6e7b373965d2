"""Run lora-env from this checkout, in the working folder: `python scripts/run.py sync --gpu a100`."""

import sys

from _bootstrap import hand_over, python_with

if __name__ == "__main__":
    try:
        python = python_with(".venv-tool")
    except KeyboardInterrupt:
        sys.exit(130)
    # -I keeps the trainer's own modules, such as a build.py, from shadowing ours.
    hand_over([python, "-I", "-m", "lora_env", *sys.argv[1:]])
