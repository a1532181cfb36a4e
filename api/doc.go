// Package api holds the definitions of oncelog's network APIs: the OpenAPI file of the
// HTTP routes here, and the protobuf files of the gRPC services under oncelog/v1.
package api
