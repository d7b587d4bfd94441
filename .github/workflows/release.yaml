name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-latest
    container: rust:1.100-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: sed -i 's/^Components:.*/& non-free-firmware/' /etc/apt/sources.list.d/debian.sources
      - run: apt-get update && apt-get install -y --no-install-recommends cpio gh mtools xorriso zstd
      # The repository's variable IMAGE_REPOSITORY says where its owner will push the image.
      - run: cargo xtask release --image "${IMAGE_REPOSITORY:-localhost/corten}:$GITHUB_REF_NAME"
        env:
          IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
      - run: test "corten ${GITHUB_REF_NAME#v}" = "$(dist/corten --version)"
      - run: gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md $(find dist -maxdepth 1 -type f)
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
