name: New releases

on:
  schedule:
    - cron: "17 5 * * 1,4"
  workflow_dispatch:
    inputs:
      flavours:
        description: Also read and record every flavour of PyTorch's index
        type: boolean
        default: false

permissions:
  contents: write
  pull-requests: write

concurrency: new-releases

defaults:
  run:
    shell: bash

jobs:
  add:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable .
      - run: lora-env matrix add --new --extensions ${{ inputs.flavours && '--flavour all' || '' }}
      - run: lora-env matrix lint matrices
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: matrix/new-releases
        run: |
          git add matrices
          if git diff --cached --quiet; then exit; fi
          # An open one may have a reviewer's commits on it, so it is never overwritten.
          open=$(gh pr list --head "$BRANCH" --json isCrossRepository --jq 'map(select(.isCrossRepository | not)) | length')
          if [ "$open" != 0 ]; then
            echo "::notice::There are new releases, and the last pull request is still open."
            exit
          fi
          lora-env matrix diff HEAD matrices > "$RUNNER_TEMP/diff.txt"
          {
            printf '%s\n\n' "Written by lora-env matrix add --new. The new rows have not been installed."
            head --lines 300 "$RUNNER_TEMP/diff.txt" | cut --characters -200 | sed 's/^/    /'
          } > "$RUNNER_TEMP/body.md"
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git commit --message "Add new releases to the matrix"
          git push --force origin "HEAD:refs/heads/$BRANCH"
          gh pr create --base "$GITHUB_REF_NAME" --head "$BRANCH" \
            --title "Add new releases to the matrix" --body-file "$RUNNER_TEMP/body.md"
