FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin sparkyard

# glibc and libgcc of the same Debian release, with no shell or package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/sparkyard /usr/local/bin/sparkyard
# With an arena for each thread, glibc keeps what a relist has freed.
ENV MALLOC_ARENA_MAX=1
# It then gives back the large buffers of reports and audits, but not those of each request.
ENV MALLOC_MMAP_THRESHOLD_=1048576 MALLOC_TRIM_THRESHOLD_=4194304
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sparkyard"]
