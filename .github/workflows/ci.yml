name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # The tests start engines of their own, and cannot do so beside the runner's.
      - name: Stop Docker
        run: |
          sudo systemctl stop docker.socket docker
          sudo ip link delete docker0
      - name: Install micromamba, which brings the tests' programs
        run: |
          "$CONDA/bin/conda" create --yes --quiet --prefix "$RUNNER_TEMP/mamba" --override-channels --channel conda-forge micromamba
          sudo install "$RUNNER_TEMP/mamba/bin/micromamba" /usr/local/bin/
      - name: Lint, types and tests
        run: sudo env "PATH=$PATH" .ci/run
