package broker

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/disk"
	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/internal/idset"
	"github.com/oncelog/oncelog/internal/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// diskCheckEvery is how soon the node notices that something else has filled or freed its disk.
const diskCheckEvery = time.Second

// guardDisk puts all later writes behind the disk guard, and fits the settings to the disk.
func (b *Broker) guardDisk() (err error) {
	b.disk, err = disk.NewGuard(disk.Options{
		FS: b.cfg.FS, Dir: b.cfg.Dir, LimitBytes: b.cfg.MaxDiskBytes, Settings: *b.cfg.Settings, Log: b.log,
		Buffered: func() int64 { return b.segments.Stats().BufferBytes },
	})
	if err == nil {
		b.cfg.FS, b.cfg.Settings = b.disk.FS(), new(b.disk.Fit())
	}
	return err
}

// checkDisk measures the disk. On one with no room left, the journal cannot grow to the
// size at which it would be freed, so it is freed now.
func (b *Broker) checkDisk(ctx context.Context) error {
	drawn := b.disk.Check()
	if b.Clustered() {
		b.cfg.Cluster.SetFull(b.disk.Stats().Full)
	}
	if !drawn {
		return nil
	}
	if err := b.driver.Scrub(ctx); fault.CodeOf(err) != fault.DiskFull {
		return err
	}
	return nil // Whoever is refused hears of it.
}

// admitOnPeers refuses to add to a shard while another node that votes on it is full. One that
// is down holds up nothing, and nor does a read-only one.
func (b *Broker) admitOnPeers(id shard.ID) error {
	if !b.Clustered() {
		return nil
	}
	for _, node := range b.cfg.Cluster.FullPeers() {
		if p := b.View().Shards[id]; p != nil && slices.Contains(p.Replicas, node) {
			return fault.New(fault.DiskFull, "node %d holds a replica of %s, and its disk is full or at its --max-disk; appends resume "+
				"once it has room, has been drained or is stopped", node, p)
		}
	}
	return nil
}

// admitIDs refuses new locks on a full disk. IDs that were locked before can still be committed.
func (b *Broker) admitIDs(s *meta.IDSet, call *idset.Call) (queued func(), err error) {
	const bytesPerID = 24
	bytes := bytesPerID * len(call.IDs)
	switch call.Op {
	case idset.Lock:
		for _, id := range s.Shards {
			if err := b.admitOnPeers(id); err != nil {
				return nil, err
			}
		}
		err = b.disk.Admit(bytes)
	case idset.Commit:
		err = b.disk.AdmitCompletion(bytes)
	default:
		return func() {}, nil
	}
	return func() { b.disk.Queued(bytes) }, err
}

// DiskStats describes the room that the node has.
func (b *Broker) DiskStats() disk.Stats { return b.disk.Stats() }
