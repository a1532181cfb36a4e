# From the repository's root: docker build -f deploy/Dockerfile -t oncelog .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/usr/bin/oncelog ./cmd/oncelog \
    && mkdir /data

FROM scratch
COPY --from=build /out/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
# These addresses are beyond loopback, so the server needs --auth or --insecure.
ENV PATH=/usr/bin ONCELOG_DATA=/data ONCELOG_KAFKA=0.0.0.0:9092 ONCELOG_HTTP=0.0.0.0:9080
VOLUME /data
EXPOSE 9080 9092 9093
ENTRYPOINT ["oncelog"]
CMD ["serve"]
