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
      - run: rustup toolchain install 1.100 --profile minimal --component rustfmt,clippy && rustup override set 1.100
      - uses: actions/setup-go@v5
        with:
          go-version-file: xtask/tools/go.mod
          cache: false
      - uses: actions/cache@v4
        with:
          path: ~/.cache/corten
          key: tools-${{ hashFiles('xtask/src/tools.rs', 'xtask/tools/go.mod') }}
      - run: .ci/run
