name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # The virtual nodes are built from Debian 12's packages.
    container:
      image: rust:1.95-bookworm
      options: --init --device /dev/kvm
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install --yes python3-venv
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/berth
          key: berth-${{ runner.os }}-${{ hashFiles('Cargo.lock', 'scripts/lib.sh') }}
      - run: .ci/run

  # The tests build every cloud at once, which hides a crate that leans on another's dependencies.
  each-cloud-alone:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: |
          clouds=$(cargo metadata --no-deps --format-version 1 |
            jq -r '.packages[] | select(.name == "berth") | .features.default[]')
          for cloud in "" $clouds; do
            cargo check --locked --package berth --no-default-features --features "$cloud"
          done

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2

  package:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [test, each-cloud-alone, dependencies]
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-14]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: scripts/package
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/

  release:
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes berth-*
        env:
          GH_TOKEN: ${{ github.token }}
