// Package rest serves the plain HTTP and JSON routes.
//
// The table in routes.go lists them, and each feature has a file. A handler decodes,
// calls the broker and encodes. An error that it returns becomes {"error": "..."}
// with the status of its fault code, so it must return one before it writes anything.
//
// Bodies are read whole, up to a limit, and checked before anything is changed.
// Their content type is ignored, so curl's default works.
package rest
