package broker

import (
	"context"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/settings"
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
	txnSlots  txnSlots
	process   partition.Process
	disk      *disk.Guard
	segments  *segment.Pool
	ids       *idstore.Pool
	claimer   *claim.Claimer
	cleaner   *cleaner.Cleaner
	backingUp atomic.Bool
	txnGate   txnGate
	patrol    patrol

	accessWatches accessWatches
}

// assemble makes the shared parts, and returns the factory for each kind of shard.
// The driver does not exist yet.
func (b *Broker) assemble() map[shard.Kind]shard.Factory {
	s := b.cfg.Settings
	b.process = partition.Process{Node: b.NodeID(), Run: newToken()}
	b.segments = segment.NewPool(segment.PoolOptions{OpenFilesMax: b.Descriptors().Segments, BufferBytesMax: max(int(s.SegmentBufferBytes), 1), Log: b.log})
	b.closers = append(b.closers, func() error { b.segments.Close(); return nil })
	b.cleaner = b.newCleaner()
	b.ids = idstore.NewPool(s.IDMemoryBytes)
	b.claimer = b.newClaimer()

	return map[shard.Kind]shard.Factory{
		shard.KindGroup:     b.newGroupMachine,
		shard.KindIDSet:     idset.Factory(b.ids),
		shard.KindMeta:      b.meta.Factory,
		shard.KindTxn:       b.gated(b.txnFactory()),
		shard.KindPartition: partition.Factory(b.partitionOptions()),
	}
}

func (b *Broker) newClaimer() *claim.Claimer {
	return claim.NewClaimer(claim.Options{
		Router: b.router,
		Local: func(id shard.ID) shard.Replica {
			if b.awaitDriver(b.life) != nil {
				return nil
			}
			return b.driver.Replica(id)
		},
		Dispatch: func() {
			if b.awaitDriver(b.life) == nil {
				b.driver.Dispatch()
			}
		},
		Partitions: func(topic string) []shard.ID {
			if t := b.View().Topics[topic]; t != nil {
				return t.Partitions
			}
			return nil
		},
	})
}

func (b *Broker) partitionOptions() *partition.Options {
	return &partition.Options{
		Positions:  b.cursorPositions,
		Segments:   b.segments,
		IDs:        b.ids,
		Process:    b.process,
		Claimer:    b.claimer,
		Now:        b.now,
		Ages:       b.clock,
		Disk:       b.disk,
		PeerRoom:   b.admitOnPeers,
		Checkpoint: func(ctx context.Context, id shard.ID) error { return b.driver.Checkpoint(ctx, id) },
		Dispatch:   func() { b.driver.Commit() },

		ProducerExpiry: b.producerExpiry,
	}
}

// startWork starts the background work, once the driver is open.
func (b *Broker) startWork() {
	b.every(settings.Millis(b.cfg.Settings.RetentionCheckIntervalMs), "retention", b.maintain)
	b.every(diskCheckEvery, "freeing the journal on a full disk", b.checkDisk)
	b.every(idSetsTendEvery, "expiring IDs", b.tendIDSets)
	b.every(keysRetireEvery, "retiring fingerprint keys", b.tendKeys)
	if b.Clustered() {
		b.reporter("measuring the disk")(b.checkDisk(b.life)) // A snapshot may be offered at once.
		b.every(forgottenCheckEvery, "aborting forgotten transactions", b.abortForgottenTxns())
	}
	b.startCompaction()
	b.startFileWork()
	if b.cfg.Auth {
		b.workers.Go(b.followAccess)
	}
	if caller, ok := b.driver.(shard.NodeCaller); ok {
		caller.HandleNode(b.serveNode)
	}
}

// SegmentStats describes the files and buffers that the node's partitions share.
func (b *Broker) SegmentStats() segment.PoolStats { return b.segments.Stats() }
