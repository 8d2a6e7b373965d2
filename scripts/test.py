"""Run the tests on every core, in a venv that is made on first use. Arguments go to pytest.

python scripts/test.py                         the quick run, which needs no network once the venv exists
python scripts/test.py --slow                  also PyPI, the browser and the kill sweeps, as in CI
python scripts/test.py --slow -m "not live"    the same without PyPI
python scripts/test.py tests/resolve -k zluda  only some tests
"""

import os
import sys

from _bootstrap import CHECKOUT, hand_over, python_with

if __name__ == "__main__":
    # One worker more than cores, since some tests mostly wait for a timeout or a retry.
    workers = ("-n", str(min(os.cpu_count() or 1, 15) + 1), "--dist", "worksteal")
    command = [python_with(".venv-dev", "[dev]"), "-m", "pytest", *workers, *sys.argv[1:]]
    hand_over(command, CHECKOUT)
