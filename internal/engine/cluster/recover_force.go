package cluster

import (
	"errors"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

// forcedStep puts a forced group's generation and term beyond any that the lost members reached.
const forcedStep = 1 << 16

// Outcome is what the survivors of a recovery have agreed on.
type Outcome struct {
	Lost      []shard.NodeID
	LostDisks []shard.DiskID
	Survivors map[shard.NodeID]shard.DiskID
	// Held has the shards of which some survivor has a usable copy.
	Held map[shard.ID]bool
}

// force makes this node the only voter of the shards that go on from its copy, stops the
// copies that lost to another's, and lets the rest join their groups. It is safe to repeat.
func (d *Driver) force(own *Inventory, all survivors) error {
	choices, held := all.choose()
	if !held[shard.MetaID] && d.cfg.Meta.ID == shard.MetaID {
		return errors.New("no survivor has a usable copy of the metadata. Restore a backup")
	}
	outcome := Outcome{Lost: own.Lost, Survivors: map[shard.NodeID]shard.DiskID{}, Held: held}
	next := recoveryFile{Done: &agreement{Own: own}, Superseded: map[shard.ID]replicaID{}}
	for id, inv := range all {
		outcome.Survivors[id], outcome.LostDisks = inv.Disk, sortedSet(slices.Concat(outcome.LostDisks, inv.LostDisks))
		next.Done.Digests = append(next.Done.Digests, inv.digest())
	}
	next.LostDisks = sortedSet(slices.Concat(*d.recovery.lostDisks.Load(), outcome.LostDisks))

	if slices.Contains(next.LostDisks, d.diskID) {
		return errLost(d.cfg.NodeID)
	}
	if err := d.lockMembers(); err != nil {
		return err
	}
	defer d.membersMu.Unlock()
	var kept []shard.ID
	touched := all.namesOf(choices)
	replicas := d.replicas.Sorted()
	for _, r := range replicas {
		switch c, chosen := choices[r.spec.ID]; {
		case !chosen:
			if touched[shard.Spec{Kind: r.spec.Kind, Name: r.spec.Name}] && d.cfg.Spared != nil {
				d.cfg.Spared(r.machine)
			}
		case c.source != d.cfg.NodeID:
			next.Superseded[r.spec.ID] = r.id
		default:
			if err := r.force(c, outcome); err != nil {
				return err
			}
			kept = append(kept, r.spec.ID)
		}
	}
	if err := d.Checkpoint(d.life, kept...); err != nil {
		return err
	}
	if err := next.write(d.cfg.Config); err != nil {
		return err
	}
	d.cfg.Log.Warn("the cluster goes on without its lost nodes", "lost", own.Lost, "survivors", slices.Sorted(maps.Keys(all)),
		"kept_here", len(kept), "replaced_here", len(next.Superseded))

	d.mu.Lock()
	defer d.unlock()
	d.recovery.file, d.recovery.waiting = next, nil
	d.recovery.lostDisks.Store(new(next.LostDisks))
	for _, r := range replicas {
		if !d.closed {
			r.join()
		}
	}
	return nil
}

// namesOf returns the kinds and names of the chosen shards.
func (s survivors) namesOf(choices map[shard.ID]choice) map[shard.Spec]bool {
	names := map[shard.Spec]bool{}
	for id, copies := range s.candidates() {
		if _, chosen := choices[id]; chosen {
			names[shard.Spec{Kind: copies[0].Spec.Kind, Name: copies[0].Spec.Name}] = true
		}
	}
	return names
}

// force applies the whole log, and makes the replica the only member of its group. It takes a
// new ID, which no older configuration can take for a removed one. Its index leaps too, since
// transactions, locks and versions of settings are numbered by the index.
func (r *replica) force(c choice, outcome Outcome) error {
	d, a := r.d, &r.applier
	r.applyMu.Lock()
	defer r.applyMu.Unlock()
	if err := r.failure(); err != nil || r.config.Generation >= c.generation+forcedStep {
		return err
	}
	d.mu.Lock()
	t := task{replica: r, entries: slices.Clone(r.log.between(a.index, r.log.last()))}
	d.mu.Unlock()
	err := t.apply()
	if err == nil && d.cfg.Recovered != nil {
		err = d.cfg.Recovered(r.machine, outcome)
	}
	if err != nil {
		r.fail(err)
		return err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	generation, term, index := c.generation+forcedStep, c.term+forcedStep, c.index+shard.Leap
	r.id = newReplicaID(generation, d.cfg.NodeID)
	r.config = groupConfig{Members: []member{{ID: r.id, Disk: d.diskID}}, Generation: generation, Version: a.config.Version}
	r.log.trim(r.log.last())
	r.log.base, r.log.baseTerm, r.applied, r.hard = index, term, index, hardState{term: term, commit: index}
	a.index, a.term, a.config = index, term, r.config
	r.flushed.Store(index)
	return nil
}

// excluded reports whether a recovery keeps the replica out of its group. The caller holds d.mu.
func (r *replica) excluded() bool {
	s := &r.d.recovery
	if s.waiting != nil || s.expelled != nil {
		return true
	}
	if r.superseded() {
		r.end(r.errNotLeader())
	}
	return r.superseded()
}

func (r *replica) superseded() bool { return r.d.recovery.file.Superseded[r.spec.ID] == r.id }

// dropIfSuperseded deletes a copy that lost to another's and that no snapshot will replace.
// Until the shard is whole again, that copy is the only fallback. The caller holds d.mu.
func (r *replica) dropIfSuperseded() {
	if !r.superseded() || r.d.recovery.waiting != nil {
		return
	}
	g, plan := r.d.Group(r.spec.ID), r.d.plans[r.spec.ID]
	if plan != nil && isSubset(plan.Voters, g.InSync) && !slices.Contains(slices.Concat(plan.Voters, plan.Learners), r.id.node()) {
		r.d.dismiss(r)
	}
}
