// Package broker holds the operations that every protocol and the library share. It
// authorizes a call, finds the shard that decides it, and sends it there. The rules
// themselves live in the shards.
//
// An operation takes a context first, which carries the caller (see package acl). It reaches
// shards through the router, so it works on any node of a cluster. Only Leading and
// Following hand out this node's own replica, for Kafka's hot paths.
//
// Broker, in broker.go, lists the sets of operations. Opening, reconciling and upkeep are in package node,
// of which a protocol reaches only what node_access.go lists.
package broker
