package cluster

import (
	"errors"
	"io/fs"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// A full node hands over what it leads, and leaders that can do without it send it no entries
// of shards with files, and keep none for it. They offer it snapshots instead, which it takes
// if they fit. That is also how it learns of a truncation that gives it room.

const (
	// offerTicks pass between the offers of a snapshot that did not fit.
	offerTicks = 2 * electionTicks
	// shortTicks is how long a node counts as full after it had no room to catch up.
	shortTicks = 2*offerTicks + electionTicks
	// roomBytesMax stands for no bound, and keeps sums from overflowing.
	roomBytesMax = 1 << 60
)

// diskRoom is guarded by d.mu.
type diskRoom struct {
	measured, full bool
	bytes          int64
	shortUntil     int64 // a tick
}

// SetRoom says how many more bytes this node may store, and whether it refuses appends.
func (d *Driver) SetRoom(bytes int64, full bool) {
	d.mu.Lock()
	defer d.unlock()
	d.diskRoom.measured, d.diskRoom.full, d.diskRoom.bytes = true, full, min(max(bytes, 0), roomBytesMax)
	d.noteFull(d.cfg.NodeID, full || d.ticks < d.diskRoom.shortUntil)
}

// FullNodes returns the live nodes that are full, which may include this one. It takes no lock,
// and callers must not change the slice.
func (d *Driver) FullNodes() []shard.NodeID {
	if nodes := d.fullNodes.Load(); nodes != nil {
		return *nodes
	}
	return nil
}

func (d *Driver) full(node shard.NodeID) bool { return slices.Contains(d.FullNodes(), node) }

// noteFull records what a node has said. The caller holds d.mu.
func (d *Driver) noteFull(node shard.NodeID, full bool) {
	if full == d.full(node) {
		return
	}
	nodes := slices.DeleteFunc(slices.Clone(d.FullNodes()), func(id shard.NodeID) bool { return id == node })
	if full {
		nodes = append(nodes, node)
	}
	d.fullNodes.Store(&nodes)
	d.epoch++
	if p := d.peers[node]; p != nil {
		p.aliveSince = d.ticks // It gets its leaderships back only once its room has lasted.
	}
}

// spares reports whether a member is full, and the group has a majority without those that are.
// Otherwise the member must go on storing entries, since only an entry can make room.
func (r *replica) spares(id replicaID) bool {
	if id == r.id || r.leader == nil || r.spec.Dir == "" || !r.d.full(id.node()) {
		return false
	}
	others := 0
	for _, m := range r.config.Members {
		if m.ID == id && m.Learner {
			return true
		}
		others += int(codec.Bit(!m.Learner && (m.ID == r.id || r.d.alive(m.ID.node()) && !r.d.full(m.ID.node()) && !r.lost(m))))
	}
	return others > r.config.voters()/2
}

// withholds reports whether m carries commands to a member that is spared them.
func (r *replica) withholds(m *pb.Message) bool {
	to := replicaID(m.GetTo())
	if !r.spares(to) || !slices.ContainsFunc(m.Entries, func(e *pb.Entry) bool { return len(e.Data) > 0 && !isConfig(e) }) {
		return false
	}
	r.leader.follower(to).withheld = true
	return true
}

// leftBehind reports whether the leader need keep no entries for a member.
func (r *replica) leftBehind(id replicaID) bool {
	return r.spares(id) && r.leader.follower(id).withheld
}

// shardBytes returns the size of a shard's files on this node.
func (d *Driver) shardBytes(spec shard.Spec) (bytes int64, err error) {
	if spec.Dir == "" {
		return 0, nil
	}
	err = vfs.Walk(d.cfg.FS, spec.Path(d.cfg.Dir), func(_ string, size int64) error {
		bytes += size
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) { // A file went meanwhile, or the shard has none here.
		err = nil
	}
	return bytes, err
}

// roomFor returns the size that the offered shard may have here, or refuses it.
func (d *Driver) roomFor(o offer) (bytesMax int64, err error) {
	own, err := d.shardBytes(o.Spec)
	if err != nil {
		return 0, err
	}
	d.mu.Lock()
	defer d.unlock()
	room := &d.diskRoom
	if !room.measured {
		return roomBytesMax, nil
	}
	if bytesMax = own + room.bytes; o.Bytes <= bytesMax {
		room.bytes -= max(o.Bytes-own, 0)
		return bytesMax, nil
	}
	if !o.To.Learner {
		room.shortUntil = d.ticks + shortTicks
		d.noteFull(d.cfg.NodeID, true)
	}
	return 0, errNoRoom(d.cfg.NodeID, o.Spec)
}

func errNoRoom(node shard.NodeID, spec shard.Spec) error {
	return fault.New(fault.DiskFull, "node %d has no room for a copy of %s", node, spec)
}
