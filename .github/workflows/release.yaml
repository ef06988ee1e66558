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

  publish:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust and the compiler for Arm
        run: |
          rustup toolchain install 1.95 --profile minimal && rustup default 1.95
          sudo apt-get update && sudo apt-get install --yes crossbuild-essential-arm64
      - name: Build and push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          hack/tools crane
          .tools/bin/crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          hack/image --push "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/zimmerer" \
            --release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          mv target/image/release dist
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
