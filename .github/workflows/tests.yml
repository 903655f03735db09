# The README's test command, on each system.
name: tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # As on a user's machine, a test skips if its compiler, browser or driver is missing. With CI set it would fail.
      - if: runner.os != 'Windows'
        run: |
          unset CI
          python3 -m venv .venv && .venv/bin/python -m pip install -e ".[test]" && .venv/bin/python -m pytest -n auto
      - if: runner.os == 'Windows'
        shell: cmd
        run: |
          set CI=
          py -3.12 -m venv .venv && .venv\Scripts\python -m pip install -e ".[test]" && .venv\Scripts\python -m pytest -n auto
