// Package shard is the contract that everything durable is built on. A [Machine] is a deterministic
// state machine, a driver gives it committed entries, and shards reach each other by the messages
// that [Define] registers. The machines are under machine/, and the drivers under engine/.
package shard
