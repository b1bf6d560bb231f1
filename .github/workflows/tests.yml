# The package on other systems, with no GPU. Linux has the whole suite in `.ci/run`.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
        versions:
          - { python: "3.10", torch: "torch==2.4.1 torchvision==0.19.1" }
          - { python: "3.12", torch: "torch torchvision" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.versions.python }}
      - name: Install
        run: python -m pip install ${{ matrix.versions.torch }} . pytest hypothesis
      - name: Say what was found
        run: inbounds doctor
      - name: Test the operators, the switch and the commands
        run: python -m pytest -q tests/contract tests/ops tests/patching/test_switch.py tests/systems
