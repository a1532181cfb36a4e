// Package rpc serves the API of api/oncelog/v1 as gRPC, gRPC-Web and Connect, with reflection.
//
// services.go lists the services, and each has a file. A method decodes, calls the
// broker and encodes. It returns the broker's errors as they are: their fault codes
// are put on the wire here, for all services at once.
package rpc
