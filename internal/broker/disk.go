package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/disk"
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
	b.tellRoom()
	if !drawn {
		return nil
	}
	if err := b.driver.Scrub(ctx); fault.CodeOf(err) != fault.DiskFull {
		return err
	}
	return nil // Whoever is refused hears of it.
}

func (b *Broker) tellRoom() {
	if b.Clustered() {
		stats := b.disk.Stats()
		b.cfg.Cluster.SetRoom(stats.RoomBytes, stats.Full)
	}
}

// Full reports whether a node is up and out of room.
func (b *Broker) Full(node shard.NodeID) bool {
	if node == b.NodeID() && b.disk.Stats().Full {
		return true
	}
	return b.Clustered() && slices.Contains(b.cfg.Cluster.FullNodes(), node)
}

// majorityRoom refuses to add to a shard if full nodes keep it from having a majority with room.
// own is this node's refusal, if it has made one.
func (b *Broker) majorityRoom(id shard.ID, own error) error {
	if !b.Clustered() {
		return own
	}
	if own != nil {
		b.tellRoom()
	}
	full := b.cfg.Cluster.FullNodes()
	if len(full) == 0 && own == nil {
		return nil
	}
	p := b.View().Shards[id]
	if p == nil {
		return own
	}
	var refusal error
	roomy := 0
	for _, node := range p.Replicas {
		switch self := node == b.NodeID(); {
		case self && own != nil:
			refusal = own
		case !self && slices.Contains(full, node):
			refusal = cmp.Or(refusal, error(fault.New(fault.DiskFull, "node %d holds a replica of %s, and its disk is full or at its --max-disk; "+
				"appends resume once a majority of the replicas are up and have room", node, p)))
		case b.Alive(node):
			roomy++
		}
	}
	if roomy > len(p.Replicas)/2 {
		return nil
	}
	return refusal
}

// admitOnPeers is majorityRoom for a partition's leader. A full one sends the writer on to its successor.
func (b *Broker) admitOnPeers(id shard.ID, own error) error {
	err := b.majorityRoom(id, own)
	if err == nil && own != nil {
		return fault.New(fault.NotLeader, "node %d is full, and is handing shard %d to a node with room", b.NodeID(), id)
	}
	return err
}

// admitIDs refuses new locks on a full disk. IDs that were locked before can still be committed.
func (b *Broker) admitIDs(s *meta.IDSet, call *idset.Call) (queued func(), err error) {
	const bytesPerID = 24
	bytes := bytesPerID * len(call.IDs)
	var own error
	switch call.Op {
	case idset.Lock:
		own = b.disk.Admit(bytes)
	case idset.Commit:
		own = b.disk.AdmitCompletion(bytes)
	default:
		return func() {}, nil
	}
	queued = func() {
		if own == nil {
			b.disk.Queued(bytes)
		}
	}
	if call.Op == idset.Commit && own == nil {
		return queued, nil
	}
	for _, id := range s.Shards {
		if err := b.majorityRoom(id, own); err != nil {
			queued()
			return nil, err
		}
	}
	return queued, nil
}

// DiskStats describes the room that the node has.
func (b *Broker) DiskStats() disk.Stats { return b.disk.Stats() }
