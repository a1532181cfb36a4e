package node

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
func (n *Node) guardDisk() (err error) {
	n.disk, err = disk.NewGuard(disk.Options{
		FS: n.cfg.FS, Dir: n.cfg.Dir, LimitBytes: n.cfg.MaxDiskBytes, Settings: *n.cfg.Settings, Log: n.log,
		Buffered: func() int64 { return n.segments.Stats().BufferBytes },
	})
	if err == nil {
		n.cfg.FS, n.cfg.Settings = n.disk.FS(), new(n.disk.Fit())
	}
	return err
}

// checkDisk measures the disk. On one with no room left, the journal cannot grow to the
// size at which it would be freed, so it is freed now.
func (n *Node) checkDisk(ctx context.Context) error {
	drawn := n.disk.Check()
	n.tellRoom()
	if !drawn {
		return nil
	}
	if err := n.driver.Scrub(ctx); fault.CodeOf(err) != fault.DiskFull {
		return err
	}
	return nil // Whoever is refused hears of it.
}

func (n *Node) tellRoom() {
	if n.Clustered() {
		stats := n.disk.Stats()
		n.cfg.Cluster.SetRoom(stats.RoomBytes, stats.Full)
	}
}

// Full reports whether a node is up and out of room.
func (n *Node) Full(node shard.NodeID) bool {
	if node == n.NodeID() && n.disk.Stats().Full {
		return true
	}
	return n.Clustered() && slices.Contains(n.cfg.Cluster.FullNodes(), node)
}

// majorityRoom refuses to add to a shard if full nodes keep it from having a majority with room.
// own is this node's refusal, if it has made one.
func (n *Node) majorityRoom(id shard.ID, own error) error {
	if !n.Clustered() {
		return own
	}
	if own != nil {
		n.tellRoom()
	}
	full := n.cfg.Cluster.FullNodes()
	if len(full) == 0 && own == nil {
		return nil
	}
	p := n.View().Shards.Get(id)
	if p == nil {
		return own
	}
	var refusal error
	roomy := 0
	for _, node := range p.Replicas {
		switch self := node == n.NodeID(); {
		case self && own != nil:
			refusal = own
		case !self && slices.Contains(full, node):
			refusal = cmp.Or(refusal, error(fault.New(fault.DiskFull, "node %d holds a replica of %s, and its disk is full or at its --max-disk; "+
				"appends resume once a majority of the replicas are up and have room", node, p)))
		case n.Alive(node):
			roomy++
		}
	}
	if roomy > len(p.Replicas)/2 {
		return nil
	}
	return refusal
}

// admitOnPeers is majorityRoom for a partition's leader. A full one sends the writer on to its successor.
func (n *Node) admitOnPeers(id shard.ID, own error) error {
	err := n.majorityRoom(id, own)
	if err == nil && own != nil {
		return fault.New(fault.NotLeader, "node %d is full, and is handing shard %d to a node with room", n.NodeID(), id)
	}
	return err
}

// AdmitIDs refuses new locks on a full disk. IDs that were locked before can still be committed.
func (n *Node) AdmitIDs(s *meta.IDSet, call *idset.Call) (queued func(), err error) {
	const bytesPerID = 24
	bytes := bytesPerID * len(call.IDs)
	var own error
	switch call.Op {
	case idset.Lock:
		own = n.disk.Admit(bytes)
	case idset.Commit:
		own = n.disk.AdmitCompletion(bytes)
	default:
		return func() {}, nil
	}
	queued = func() {
		if own == nil {
			n.disk.Queued(bytes)
		}
	}
	if call.Op == idset.Commit && own == nil {
		return queued, nil
	}
	for _, id := range s.Shards {
		if err := n.majorityRoom(id, own); err != nil {
			queued()
			return nil, err
		}
	}
	return queued, nil
}

// DiskStats describes the room that the node has.
func (n *Node) DiskStats() disk.Stats { return n.disk.Stats() }
