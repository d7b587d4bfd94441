name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy && rustup override set 1.95
      - uses: actions/cache@v4
        with:
          path: ~/.cache/corten
          key: tools-${{ hashFiles('xtask/src/tools.rs', 'xtask/tools/go.mod') }}
      - run: .ci/run
