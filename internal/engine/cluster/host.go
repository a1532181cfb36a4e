package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// lockMembers takes membersMu unless the driver is closed.
func (d *Driver) lockMembers() error {
	d.membersMu.Lock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		d.membersMu.Unlock()
		return engine.ErrClosed
	}
	return nil
}

// Host gives the driver the plan of every shard in the cluster, and creates those that this
// node is to found. Replicas that are added later arrive by themselves, as snapshots, and
// those that are moved away delete themselves. The driver keeps plans, which must not change.
func (d *Driver) Host(_ context.Context, plans []Plan) error {
	byID, newest := make(map[shard.ID]*Plan, len(plans)), shard.ID(0)
	for i, plan := range plans {
		byID[plan.Spec.ID], newest = &plans[i], max(newest, plan.Spec.ID)
	}
	d.mu.Lock()
	founding := d.review(plans)
	d.plans = byID
	var deleted []shard.ID
	for id := range d.disk.Retired {
		if id < newest && byID[id] == nil {
			deleted = append(deleted, id)
		}
	}
	d.unlock()
	return d.foundAndPrune(founding, deleted)
}

// Replan is Host for only the shards whose plans have changed, and those that have been deleted.
// The other plans keep their Version, which a leader may find too old until the next Host.
func (d *Driver) Replan(_ context.Context, plans []Plan, deleted []shard.ID) error {
	d.mu.Lock()
	founding := d.review(plans)
	if d.plans == nil {
		d.plans = map[shard.ID]*Plan{}
	}
	for i, plan := range plans {
		d.plans[plan.Spec.ID] = &plans[i]
	}
	var retired []shard.ID
	for _, id := range deleted {
		if delete(d.plans, id); d.disk.retired(id, 0) {
			retired = append(retired, id)
		}
	}
	d.unlock()
	return d.foundAndPrune(founding, retired)
}

// review wakes the leaders that new plans concern, and returns the plans that this node is to
// found. The caller holds d.mu.
func (d *Driver) review(plans []Plan) (founding []Plan) {
	for _, plan := range plans {
		r, old := d.replica(plan.Spec.ID), d.plans[plan.Spec.ID]
		if r == nil && d.founds(plan) {
			founding = append(founding, plan)
		} else if r != nil && r.leader != nil && r.differs(old, plan) {
			r.wake()
		}
	}
	return founding
}

// foundAndPrune creates replicas, and takes deleted shards off the list of retired ones.
func (d *Driver) foundAndPrune(founding []Plan, deleted []shard.ID) error {
	if len(founding) == 0 && len(deleted) == 0 {
		return nil
	}
	if err := d.lockMembers(); err != nil {
		return err
	}
	defer d.membersMu.Unlock()
	if len(deleted) > 0 {
		err := d.changeDisk(func(retired map[shard.ID]replicaID) {
			for _, id := range deleted {
				delete(retired, id)
			}
		})
		if err != nil {
			return err
		}
	}
	return d.found(founding)
}

// differs reports whether a leader that has acted on one plan must look at another.
func (r *replica) differs(old *Plan, plan Plan) bool {
	return old == nil || old.Version < r.config.Version || !slices.Equal(old.Voters, plan.Voters) || !slices.Equal(old.Learners, plan.Learners)
}

// founds reports whether this disk is one of a shard's founders, and has never held it.
func (d *Driver) founds(plan Plan) bool {
	return !d.disk.retired(plan.Spec.ID, 0) && slices.ContainsFunc(plan.Founders, func(f shard.Founder) bool {
		return f.Node == d.cfg.NodeID && (f.Disk == d.diskID || f.Disk == 0 && d.disk.Grown && len(plan.Founders) == 1)
	})
}

// found creates empty replicas. The caller holds membersMu.
func (d *Driver) found(plans []Plan) error {
	var saved []engine.Saved
	for _, plan := range plans {
		if d.replica(plan.Spec.ID) != nil || !d.founds(plan) {
			continue
		}
		s := savedRaft{Self: newReplicaID(0, d.cfg.NodeID), Config: foundingConfig(plan.Founders, d.diskID)}
		if plan.Spec.ID == shard.MetaID {
			s.Founders = plan.Founders
		}
		saved = append(saved, engine.Saved{Spec: plan.Spec, Raft: encode(s)})
	}
	if len(saved) == 0 {
		return nil
	}
	extents, err := d.checkpointer.Create(saved)
	if err != nil {
		return err
	}
	return d.activate(extents, saved)
}

// activate restores saved shards and lets them join their groups. The caller holds membersMu.
func (d *Driver) activate(extents []*engine.Extent, saved []engine.Saved) (err error) {
	var started []*replica
	for i, h := range extents {
		s, failed := decodeSavedRaft(saved[i])
		var r *replica
		if failed == nil {
			r, failed = d.restore(h, saved[i], s)
		}
		if err = cmp.Or(err, failed); failed == nil {
			started = append(started, r)
		}
	}
	d.mu.Lock()
	defer d.unlock()
	changes := map[shard.ID]*replica{}
	for _, r := range started {
		changes[r.spec.ID] = r
	}
	d.replicas.Update(changes)
	for _, r := range started {
		r.join()
	}
	return err
}

// Start implements engine.Driver, by founding shards with this node as their only voter.
// A cluster of several uses Host.
func (d *Driver) Start(_ context.Context, specs ...shard.Spec) error {
	if err := d.lockMembers(); err != nil {
		return err
	}
	defer d.membersMu.Unlock()
	plans := make([]Plan, len(specs))
	for i, spec := range specs {
		plans[i] = Plan{Spec: spec, Founders: []shard.Founder{{Node: d.cfg.NodeID, Disk: d.diskID}}}
	}
	return d.found(plans)
}

// Remove implements engine.Driver. It is for shards that have been deleted from the cluster.
func (d *Driver) Remove(_ context.Context, ids ...shard.ID) error {
	if err := d.lockMembers(); err != nil {
		return err
	}
	defer d.membersMu.Unlock()
	var replicas []*replica
	for _, id := range ids {
		if r := d.replica(id); r != nil && !slices.Contains(replicas, r) {
			replicas = append(replicas, r)
		}
	}
	return d.retire(replicas)
}

// dismiss has a replica that is no longer a member retired soon. The caller holds d.mu.
func (d *Driver) dismiss(r *replica) {
	if d.closed || slices.Contains(d.dismissed, r) {
		return
	}
	r.end(r.errNotLeader())
	if d.dismissed = append(d.dismissed, r); len(d.dismissed) == 1 {
		d.network.Go(d.retireDismissed)
	}
}

func (d *Driver) retireDismissed() {
	for more := true; more && d.lockMembers() == nil; {
		d.mu.Lock()
		batch := slices.Clone(d.dismissed)
		d.mu.Unlock()
		err := d.retire(slices.DeleteFunc(batch, func(r *replica) bool { return d.replica(r.spec.ID) != r }))
		d.membersMu.Unlock()
		if err != nil {
			d.cfg.Log.Warn("could not delete replicas that have moved away", "error", err)
			d.pause(electionTicks * d.cfg.Tick)
		}
		d.mu.Lock()
		d.dismissed = slices.DeleteFunc(d.dismissed, func(r *replica) bool { return d.replica(r.spec.ID) != r })
		more = len(d.dismissed) > 0
		d.mu.Unlock()
	}
}

// retire deletes replicas, after recording that their IDs are spent. The caller holds membersMu.
func (d *Driver) retire(replicas []*replica) error {
	if len(replicas) == 0 {
		return d.checkpointer.Purge()
	}
	extents := make([]*engine.Extent, len(replicas))
	err := d.changeDisk(func(retired map[shard.ID]replicaID) {
		for i, r := range replicas {
			retired[r.spec.ID], extents[i] = r.id, r.extent
		}
	})
	if err != nil {
		return err
	}
	d.mu.Lock()
	for _, r := range replicas {
		r.end(engine.UnknownShard(r.spec.ID))
	}
	err = d.awaitDurable(d.writer.End(), false)
	d.unlock()
	if err == nil {
		err = d.checkpointer.Forget(extents)
	}
	if err != nil {
		return err
	}
	d.mu.Lock()
	changes := map[shard.ID]*replica{}
	for _, r := range replicas {
		changes[r.spec.ID] = nil
	}
	d.replicas.Update(changes)
	d.unlock()
	if err := closeMachines(replicas); err != nil {
		d.cfg.Log.Warn("a removed replica did not close cleanly", "error", err)
	}
	return d.checkpointer.Purge()
}

// changeDisk durably edits the list of retired replicas. The caller holds membersMu.
func (d *Driver) changeDisk(change func(map[shard.ID]replicaID)) error {
	next := *d.disk
	next.Retired = map[shard.ID]replicaID{}
	maps.Copy(next.Retired, d.disk.Retired)
	change(next.Retired)
	if err := next.write(d.cfg.Config); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.disk = &next
	return nil
}

// foundCluster creates the metadata shard of a new cluster. It needs an answer from every
// founder, or from one that has created it: a majority could be a wiped node and a late one.
func (d *Driver) foundCluster() {
	var reported string
	for waits := 0; d.replica(shard.MetaID) == nil; waits++ {
		founders, err := d.pollFounders()
		if err == nil {
			if err = d.lockMembers(); err == nil {
				err = d.found([]Plan{{Spec: d.cfg.Meta, Founders: founders}})
				d.membersMu.Unlock()
			}
		}
		if err == nil {
			return
		}
		if waits >= 5*electionTicks && err.Error() != reported {
			reported = err.Error()
			d.cfg.Log.Warn("a new cluster starts once all its first members are up", "error", err)
		}
		if !d.pause(d.cfg.Tick) {
			return
		}
	}
}

func (d *Driver) pollFounders() (founders []shard.Founder, err error) {
	for _, id := range slices.Sorted(maps.Keys(d.cfg.Founders)) {
		answer := hello{Disk: d.diskID}
		if id != d.cfg.NodeID {
			conn, theirs, failed := connect(d.life, d.cfg.Dial, d.cfg.Founders[id], d.hello(laneFounding, id))
			if failed != nil {
				err = errors.Join(err, fault.New(fault.NoLeader, "node %d: %v", id, failed))
				continue
			}
			conn.Close()
			if answer = theirs; answer.Founded {
				return answer.Founders, nil
			}
		}
		founders = append(founders, shard.Founder{Node: id, Disk: answer.Disk})
	}
	return founders, err
}
