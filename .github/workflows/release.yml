name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  archives:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, systems: linux windows }
          - { runner: ubuntu-24.04-arm, systems: linux }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable
      # It also unpacks each archive and runs `podhold demo` from it.
      - run: cargo xtask dist ${{ matrix.systems }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/podhold-*

  macos-plugin:
    runs-on: macos-15
    strategy:
      matrix:
        arch: [aarch64, x86_64]
    env:
      TARGET: ${{ matrix.arch }}-apple-darwin
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable && rustup default stable && rustup target add "$TARGET"
      - run: cargo build --locked --release --package kubectl-podhold --target "$TARGET"
      - run: >-
          tar -czf "kubectl-podhold-${GITHUB_REF_NAME#v}-$ARCH-macos.tar.gz"
          LICENSE-APACHE LICENSE-MIT -C "target/$TARGET/release" kubectl-podhold
      - uses: actions/upload-artifact@v4
        with:
          name: macos-${{ matrix.arch }}
          path: kubectl-podhold-*.tar.gz

  publish:
    needs: [archives, macos-plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *podhold-* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
