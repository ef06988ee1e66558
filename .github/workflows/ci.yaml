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
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker buildx build --load --tag zimmerer .
      - run: docker run --rm --read-only --network none zimmerer --version
