// Package node runs one data directory. It opens the driver, gives the shards the parts that
// they share, and keeps them matched to the metadata. It also does the upkeep that no request
// asks for: retention, compaction, expiry, and checking the disk and the files.
//
// Nothing here checks rights. Clients reach a node through package broker, which does.
// A cluster plugs in through the Cluster interface, so this package links no Raft.
//
// The reconciler's mutex is held across calls to the driver, so nothing that a shard calls
// back into may take it.
package node
