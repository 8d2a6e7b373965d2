name: Matrix

on:
  pull_request:
    paths: ["matrices/**"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable .
      - run: lora-env matrix lint matrices
      # HEAD is the pull request merged into its base, so its first parent is the base.
      - name: Tell which targets would lock differently
        run: lora-env matrix diff HEAD~1 matrices | sed 's/^/    /' | tee --append "$GITHUB_STEP_SUMMARY"

  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable .
      - run: lora-env matrix verify
      - run: lora-env matrix verify --extensions
