// Package backend is the contract between the public Go interface and what carries out its calls.
//
// The root package implements Store, Topic, Log, Cursor, IDSet and Txn once, over these
// interfaces. Package embedded implements them on a broker in this process, and package client
// on a server's gRPC API. A method promises what the public method of the same name does.
//
// To add a call, add a method here and to both backends, write the public method, and add a
// story to the conformance suite in package client. Whatever can be worked out from other
// calls, as EnsureTopic is, belongs in the root package alone.
package backend
