# The same image as `make image`, for those who have a container engine. Untested: the project's tests have none.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --locked -p downward-csi --bin downward-csi --release -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /src/target/release/downward-csi /usr/local/bin/downward-csi
ENV PATH=/usr/local/bin
ENTRYPOINT ["downward-csi"]
CMD ["serve"]
