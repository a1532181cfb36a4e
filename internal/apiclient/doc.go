// Package apiclient connects to the gRPC API of a server or a cluster. The Go client
// and the command line share it.
//
// A Conn talks to one address at a time, since any node forwards to the right one,
// and moves to the next address when that one fails or falls silent. Appends go straight to a
// partition's leader where that is among the addresses. Every error has a fault code.
package apiclient
