// Package protoconv converts between oncelog's own types and the messages of its gRPC
// API. The server and the client both use it, so the two directions stay in step.
//
// Conversions share bytes with their input instead of copying them.
package protoconv

// MessageBytesMax bounds one message of the gRPC API, after decompression.
const MessageBytesMax = 128 << 20
