name: windows

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # The runner's user is an administrator, so ETW and virtual disks are the real ones.
  live:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2022, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable
      - run: cargo test --locked --package tracer-etw --package podhold --no-run
      - name: Doctor
        run: target/debug/podhold.exe doctor --capture "$env:RUNNER_TEMP/doctor.etl"
      - name: The tests that also run under Wine
        if: ${{ !cancelled() }}
        run: cargo test --locked --package tracer-etw --package podhold --no-fail-fast
      - name: The tests that need real Windows
        if: ${{ !cancelled() }}
        run: "cargo test --locked --package tracer-etw --package podhold --test windows live:: -- --ignored --test-threads 1"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: capture-${{ matrix.runner }}
          path: |
            ${{ runner.temp }}/doctor.etl
            ${{ runner.temp }}/doctor.json.gz
