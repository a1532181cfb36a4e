package meta

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

// leap passes every ID that a lost history may have given out. It goes a random way further,
// since one backup may be restored many times.
func (v *View) leap() {
	const spread = 1 << 40
	v.NextShard += shard.Leap + rand.N[shard.ID](spread)
	v.NextProducerID += shard.Leap + rand.Int64N(spread)
}

// Restored returns a backup's metadata as a restore must start with it.
func Restored(state []byte) ([]byte, error) {
	m := &machine{out: NewPublished()}
	if err := m.Restore(state); err != nil || !m.out.View().Ready() {
		return state, err
	}
	v := m.out.View().clone()
	v.leap()
	body, err := shard.Marshal(v)
	return append([]byte{stateVersion}, body...), err
}

// Recovery is what the survivors of lost nodes have found.
type Recovery struct {
	Lost      []shard.NodeID
	LostDisks []shard.DiskID
	Survivors map[shard.NodeID]shard.DiskID
	// Held has the shards of which some survivor has a usable copy.
	Held map[shard.ID]bool
}

// Recover changes the one copy of the metadata that a cluster goes on from: it drains the lost
// nodes, and makes again each coordinator that has no copy. It ignores any other machine.
func Recover(kept shard.Machine, r Recovery) error {
	m, ok := kept.(*machine)
	if !ok || !m.out.View().Ready() {
		return nil
	}
	e := &edit{View: m.out.View().clone()}
	e.leap()
	e.RemovedDisks = slices.Concat(e.RemovedDisks, r.LostDisks)
	for id, disk := range r.Survivors {
		if have := e.Nodes[id]; have != nil {
			n := *have
			n.Disk = disk
			e.Nodes[id] = &n
		}
	}
	for _, id := range r.Lost {
		_ = drain(e, &NodeRequest{ID: id}) // It refuses a node that is no member, and the last that can vote.
	}
	if slices.ContainsFunc(e.Groups, func(id shard.ID) bool { return !r.Held[id] }) {
		if err := e.waitForLostCursors(); err != nil {
			return err
		}
	}
	e.Groups, e.Txns = e.remake(e.Groups, r), e.remake(e.Txns, r)
	m.work = e.View
	return m.Flush()
}

// LostCursors, in retention.cursors.names, stands for the cursors that went with a coordinator.
const LostCursors = "lost-in-recovery"

// waitForLostCursors keeps the cursors that survive from freeing what the lost ones had not read.
// A topic that names its cursors waits for a missing one anyway.
func (e *edit) waitForLostCursors() error {
	e.index = e.Index + shard.Leap // Past every version that the lost history gave a partition.
	for _, t := range e.SortedTopics() {
		if t.Settings.RetentionCursors == settings.CursorsIgnore || len(t.Settings.CursorNames) > 0 {
			continue
		}
		if err := alterTopic(e, &AlterRequest{ID: t.ID, Changes: []Change{{Name: "retention.cursors.names", Value: LostCursors}}}); err != nil {
			return err
		}
	}
	return nil
}

// remake returns the coordinators, with a new and empty one in place of each that is lost.
func (e *edit) remake(coordinators []shard.ID, r Recovery) []shard.ID {
	coordinators = slices.Clone(coordinators)
	gone := func(id shard.NodeID) bool { return r.Survivors[id] == 0 || e.Nodes[id] == nil }
	for i, id := range coordinators {
		if r.Held[id] {
			continue
		}
		spec, p := e.Shards.Get(id).Spec, e.newPlanner()
		p.nodes = slices.DeleteFunc(p.nodes, func(n *Node) bool { return gone(n.ID) })
		replicas := p.extend(AutoReplicas, nil)
		if len(replicas) == 0 { // Every survivor is read-only or draining.
			replicas = slices.DeleteFunc(slices.Sorted(maps.Keys(r.Survivors)), gone)[:1]
		}
		e.removeShard(id)
		coordinators[i] = e.addShard(spec, AutoReplicas, replicas)
	}
	return coordinators
}
