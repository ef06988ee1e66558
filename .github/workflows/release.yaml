name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # A test holds the chart's version to the crate's.
      - name: Compare the tag with the crate's version
        run: |
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml says $version"
            exit 1
          fi

  test:
    needs: version
    uses: ./.github/workflows/ci.yaml

  binaries:
    needs: version
    strategy:
      matrix:
        # The oldest runners, so that the binaries run on older C libraries too.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --locked --profile dist --bin zimmerer
          mkdir dist
          cp target/dist/zimmerer .
          ln -s zimmerer kubectl-zimmerer
          tar -czf "dist/zimmerer-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" zimmerer kubectl-zimmerer LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: dist/

  image:
    needs: [test, binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --push \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --tag "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/zimmerer:${GITHUB_REF_NAME#v}" .

  publish:
    needs: [binaries, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: linux-*
          path: dist
          merge-multiple: true
      - name: Package the chart
        run: hack/tools helm && .tools/bin/helm package charts/zimmerer --destination dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          sha256sum zimmerer-* >SHA256SUMS
          flags=(--verify-tag --notes "Image: ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/zimmerer:${GITHUB_REF_NAME#v}")
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*
