// Package client gives an [oncelog.Store] that is on a server or a cluster.
//
//	remote, err := client.Dial("http://a:9080,http://b:9080,http://c:9080")
//	defer remote.Close()
//	topic, err := remote.Topic(ctx, "orders")
//	results, err := topic.Append(ctx, oncelog.Record{Key: key, Value: value})
//
// Code written for the library runs on it unchanged, and errors.Is finds the same errors.
//
// A call that meets a broken connection, a silent node, a restart or an election is sent again,
// through the next address if need be, until its context ends or [WithRetryFor] has passed.
// An append or a transaction is stored once however often it is sent, and a read goes on where it was.
// If an append gives up, [oncelog.Retriable] is true of its error, and its records may or
// may not have been stored. Records with IDs can then be appended again safely.
//
// Everything here is safe for concurrent use. remote.mu is the only lock.
package client
