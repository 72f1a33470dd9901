name: linux

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The guests' kernels come from Debian's archive. The tests mount, load BPF programs and make
    # cgroups, as root on a node does.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --pid=host --init --volume /var/tmp
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: .ci/run
