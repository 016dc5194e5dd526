# Checked by actionlint, but not yet run.
name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.system }}
    continue-on-error: ${{ !matrix.supported }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Linux, system: ubuntu-latest, supported: true }
          - { name: macOS (untried), system: macos-latest, supported: false }
          - { name: Windows (tried only under Wine), system: windows-latest, supported: false }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'Windows'
        run: make.bat test
        shell: cmd
      - if: runner.os != 'Windows'
        run: make test PYTHON=python

  versions:
    name: ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test-oldest, test-newest] # the two halves of `make test-versions`
    steps:
      - uses: actions/checkout@v4
      - run: make ${{ matrix.target }}
