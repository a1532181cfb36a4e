package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// Disk returns the identity of this node's data directory.
func (d *Driver) Disk() shard.DiskID { return d.diskID }

// PeerDisk returns the disk that a node last said it has, or zero.
func (d *Driver) PeerDisk(id shard.NodeID) shard.DiskID {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.peers[id]; p != nil {
		return p.disk
	} else if id == d.cfg.NodeID {
		return d.diskID
	}
	return 0
}

// Alive reports whether a node has been heard from lately, and can store entries.
func (d *Driver) Alive(id shard.NodeID) bool { return d.routes.isAlive(id) }

// Err returns why this node cannot store entries now, if it cannot.
func (d *Driver) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.storageErr()
}

// Transfer starts to hand a shard that this node leads to another voter. Unless that is
// the preferred leader, the shard will move on to that one.
func (d *Driver) Transfer(id shard.ID, to shard.NodeID) error {
	r := d.replica(id)
	if r == nil {
		return fault.New(fault.NotLeader, "node %d does not hold shard %d", d.cfg.NodeID, id)
	}
	d.mu.Lock()
	defer d.unlock()
	if err := r.refusal(); err != nil || to == d.cfg.NodeID {
		return err
	}
	transferees := r.transferees([]shard.NodeID{to})
	if len(transferees) == 0 {
		return fault.New(fault.NoLeader, "node %d cannot lead %s: it is down, or not a voter", to, r.spec)
	}
	r.node.TransferLeader(uint64(transferees[0]))
	r.wake()
	return nil
}

// Handover gives away every leadership that a live voter can take, and takes no more.
// It is for a node that is about to close.
func (d *Driver) Handover(ctx context.Context) error {
	d.mu.Lock()
	defer d.unlock()
	d.leaving = true
	d.epoch++
	for _, p := range d.peerList {
		p.ping()
	}
	// Waiting for the next leader's announcement lets this node tell clients where to go.
	var led []*replica
	for _, r := range d.replicas.Sorted() {
		if r.leader != nil {
			led = append(led, r)
			r.handOver(nil)
		}
	}
	for !d.closed && slices.ContainsFunc(led, (*replica).handingOver) {
		step, cancel := context.WithTimeout(ctx, d.cfg.Tick)
		_ = d.await(step, &d.news) // Only the end of ctx matters.
		if cancel(); ctx.Err() != nil {
			return fmt.Errorf("hand over leadership: %w", ctx.Err())
		}
	}
	return nil
}

func (r *replica) handingOver() bool {
	if r.leader != nil {
		return len(r.transferees(nil)) > 0
	}
	return r.node != nil && r.d.Group(r.spec.ID).Leader == 0 && r.timers.resigned < electionTicks
}

// Rebuild stops this node's replica of a shard, whose files have been found damaged, so
// that its leader replaces it. It refuses unless a majority of the voters would be left in sync.
func (d *Driver) Rebuild(id shard.ID, cause error) error {
	r := d.replica(id)
	if r == nil {
		return engine.UnknownShard(id)
	}
	d.mu.Lock()
	defer d.unlock()
	g := d.Group(id)
	others := len(g.InSync) - int(codec.Bit(slices.Contains(g.InSync, d.cfg.NodeID)))
	if others <= len(g.Voters)/2 {
		return fault.New(fault.NoLeader, "%s has too few other replicas in sync to rebuild this one from", r.spec)
	}
	r.stop(fault.New(fault.Damaged, "%v", cause))
	return nil
}

// Stats returns the member's figures now.
func (d *Driver) Stats() Stats {
	kept := d.checkpointer.Stats()
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.stats
	kept.Entries, kept.Stalls = s.Entries, s.Stalls
	s.Stats, s.LogBytes = kept, d.logBytes
	for _, p := range d.peerList {
		s.PeersAlive += int(codec.Bit(p.alive))
	}
	for _, r := range d.replicas.Sorted() {
		s.Stopped += int(codec.Bit(r.failure() != nil))
		s.Asleep += int(codec.Bit(r.asleep))
		s.Leaderless += int(codec.Bit(d.Group(r.spec.ID).Leader == 0))
		if l := r.leader; l != nil && l.serving {
			s.Leading++
			s.UnderReplicated += int(codec.Bit(len(l.announced.InSync) < len(l.announced.Voters)))
		}
	}
	return s
}
