// Package oncelog is an event log that keeps each event once, embedded in your process.
//
// A [Store] is a directory of topics. A [Topic] has one or more partitions, and each
// partition is a [Log]: records at rising offsets. An append is synced to disk before
// it returns, and concurrent appends share one sync. On a topic with a deduplication
// window, a record whose ID has been stored before is acknowledged and dropped. A [Queue]
// shares a topic's records among workers, and retries those that fail.
//
//	store, err := oncelog.Open("data", nil)
//	defer store.Close()
//	topic, err := store.EnsureTopic(ctx, "orders", oncelog.TopicOptions{DedupWindow: 24 * time.Hour})
//	results, err := topic.Append(ctx, oncelog.Record{ID: "o-17", Value: order})
//	for rec, err := range topic.Read(ctx, oncelog.Follow()) { ... }
//
// The same directory can be served to Kafka, gRPC and HTTP clients by package server or by
// the oncelog command. Package client returns a Store that is on such a server, so the same
// code runs embedded or over the network. This package's interfaces may gain methods, so
// embed one in any type that implements it.
//
// Everything here is safe for concurrent use unless it says otherwise. A failing disk
// gives errors, never a panic. When an append returns its context's error, the records
// may still be stored; give them IDs if you will send them again.
package oncelog
