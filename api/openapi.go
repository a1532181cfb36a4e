// Package api holds the definitions of oncelog's network APIs: the OpenAPI file of the
// HTTP routes here, and the protobuf files of the gRPC services under oncelog/v1.
package api

import _ "embed" // for the file below

// OpenAPI is the description of the HTTP routes, which a server gives at /openapi.json.
//
//go:embed openapi.json
var OpenAPI string
