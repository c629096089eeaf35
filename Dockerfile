FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package berth

# The C library and the system's trusted certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["berth"]
