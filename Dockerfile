FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin sparkyard

# glibc and libgcc of the same Debian release, with no shell or package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/sparkyard /usr/local/bin/sparkyard
# Gives back at once what a relist, a report or an audit has freed.
ENV MIMALLOC_PURGE_DELAY=0
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sparkyard"]
