# Builds and tests on the systems that .ci/run can only emulate or link for. This workflow has not run yet.
name: platforms
on: [push, pull_request]
permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with: {name: wheels, path: dist}

  wheel:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2022, macos-14]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    defaults: {run: {shell: bash}}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "${{ matrix.python }}"}
      - uses: actions/download-artifact@v4
        with: {name: wheels, path: dist}
      - run: pip install --no-index --no-deps --find-links dist tilewright
      - run: pip install "tilewright[dev,models,nnunet,onnxruntime]"
      - run: pytest tests/python tests/onnxruntime/test_provider.py

  source:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2022, macos-14]
    runs-on: ${{ matrix.os }}
    defaults: {run: {shell: bash}}
    env: {CC: clang, CXX: clang++, CMAKE_GENERATOR: Ninja}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - run: pip install ".[dev]"
      - run: pytest tests/python
      - run: cmake -S . -B build -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_EXAMPLES=ON
      - run: cmake --build build && ctest --test-dir build --output-on-failure
