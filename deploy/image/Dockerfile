# From the root of the checkout:
#   docker build -f deploy/image/Dockerfile -t REGISTRY/podhold:0.3.0 .
#
# With FILES=staged nothing is pulled or compiled: the context's rootfs/ is the image.
ARG FILES=compiled

# The same static binary as in the release archive, which is the one that is measured.
FROM docker.io/library/rust:1.95-bookworm AS compiler
WORKDIR /source
COPY . .
RUN cargo rustc --locked --release --package podhold --bin podhold -- -Ctarget-feature=+crt-static \
 && install -D target/release/podhold /rootfs/usr/bin/podhold \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /rootfs/etc/ssl/certs/ca-certificates.crt

FROM scratch AS compiled
COPY --from=compiler /rootfs/ /

FROM scratch AS staged
COPY rootfs/ /

FROM ${FILES}
LABEL org.opencontainers.image.title="podhold" \
      org.opencontainers.image.description="Says why a Kubernetes pod will not go away" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/podhold"]
CMD ["daemon"]
