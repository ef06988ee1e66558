name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Allow the user namespace that the real kubelet runs in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: hack/test

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust and the compiler for Arm
        run: |
          rustup toolchain install 1.95 --profile minimal && rustup default 1.95
          sudo apt-get update && sudo apt-get install --yes crossbuild-essential-arm64
      - name: Allow the user namespace that the image runs in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: hack/image --test
