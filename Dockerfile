# docker buildx build --platform linux/amd64,linux/arm64 --tag REPOSITORY:VERSION --push .

# Cross-compiles, because the compiler is many times slower under emulation.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG BUILDARCH
ARG TARGETARCH
RUN case "$TARGETARCH" in \
      amd64) echo x86_64 ;; \
      arm64) echo aarch64 ;; \
      *) echo "cannot build for '$TARGETARCH': use docker buildx, with linux/amd64 or linux/arm64" >&2; exit 1 ;; \
    esac >/arch \
 && rustup target add "$(cat /arch)-unknown-linux-gnu" \
 && if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      apt-get update && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
ENV CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    CC_x86_64_unknown_linux_gnu=x86_64-linux-gnu-gcc \
    CC_aarch64_unknown_linux_gnu=aarch64-linux-gnu-gcc
WORKDIR /source
COPY . .
RUN target="$(cat /arch)-unknown-linux-gnu" \
 && cargo build --locked --profile dist --bin zimmerer --target "$target" \
 && cp "target/$target/dist/zimmerer" /zimmerer

# The same Debian release as above, so the C library matches. It has no shell and no package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /zimmerer /usr/local/bin/zimmerer
COPY LICENSE /usr/share/doc/zimmerer/LICENSE
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/zimmerer"]
CMD ["run"]
