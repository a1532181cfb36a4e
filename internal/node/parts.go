package node

import (
	"context"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
	"github.com/oncelog/oncelog/internal/storage/disk"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// parts is what a node's shards share.
type parts struct {
	process   partition.Process
	disk      *disk.Guard
	segments  *segment.Pool
	ids       *idstore.Pool
	claimer   *claim.Claimer
	audits    *partition.Audits
	cleaner   *cleaner.Cleaner
	backingUp atomic.Bool
	gathering atomic.Uint64 // the token of the cluster's backup that goes through this node, or zero
	holds     holds
	txnPause  txnPause
	verifier  verifier
}

// assemble makes the shared parts, and returns the factory for each kind of shard.
// The driver does not exist yet.
func (n *Node) assemble() map[shard.Kind]shard.Factory {
	s := n.cfg.Settings
	n.process = partition.Process{Node: n.NodeID(), Run: NewToken()}
	n.segments = segment.NewPool(segment.PoolOptions{OpenFilesMax: n.Descriptors().Segments, BufferBytesMax: max(int(s.SegmentBufferBytes), 1), Log: n.log})
	n.closers = append(n.closers, func() error { n.segments.Close(); return nil })
	n.cleaner = n.newCleaner()
	n.ids = idstore.NewPool(s.IDMemoryBytes)
	n.claimer, n.audits = n.newClaimer(), partition.NewAudits()

	return map[shard.Kind]shard.Factory{
		shard.KindGroup:     n.newGroupMachine,
		shard.KindIDSet:     idset.Factory(n.ids),
		shard.KindMeta:      n.meta.Factory,
		shard.KindTxn:       n.pausable(n.txnFactory()),
		shard.KindPartition: partition.Factory(n.partitionOptions()),
	}
}

func (n *Node) newClaimer() *claim.Claimer {
	return claim.NewClaimer(claim.Options{
		Router: n.router,
		Local: func(id shard.ID) shard.Replica {
			if n.awaitDriver(n.life) != nil {
				return nil
			}
			return n.driver.Replica(id)
		},
		Dispatch: func() {
			if n.awaitDriver(n.life) == nil {
				n.driver.Dispatch()
			}
		},
		Partitions: func(topic string) []shard.ID {
			if t := n.View().Topics.Get(topic); t != nil {
				return t.Partitions
			}
			return nil
		},
	})
}

func (n *Node) partitionOptions() *partition.Options {
	return &partition.Options{
		Positions:  n.cursorPositions,
		Segments:   n.segments,
		IDs:        n.ids,
		Process:    n.process,
		Claimer:    n.claimer,
		Audits:     n.audits,
		Partitions: n.freshPartitions,
		Now:        n.now,
		Ages:       n.clock,
		Disk:       n.disk,
		PeerRoom:   n.admitOnPeers,
		Checkpoint: func(ctx context.Context, id shard.ID) error { return n.driver.Checkpoint(ctx, id) },
		Commit:     func() { n.driver.Commit() },

		ProducerExpiry: n.producerExpiry,
	}
}
