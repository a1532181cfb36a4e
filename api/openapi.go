package api

import _ "embed" // for the file below

// OpenAPI is the description of the HTTP routes, which a server gives at /openapi.json.
//
//go:embed openapi.json
var OpenAPI string
