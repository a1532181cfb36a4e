package cluster

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// A version of the rules comes into force when an entry that names it is committed. Only
// OfferRules makes the first such entry. The news then travels with everything that could
// depend on it: entries, snapshots, hellos and calls.

// Rules implements shard.Router.
func (d *Driver) Rules() uint16 { return uint16(d.inForce.Load()) }

// NodeRules returns the newest version of the rules that a node has, or zero if that is not
// known. A node that is down may have been rolled back, though not below the version in force.
func (d *Driver) NodeRules(id shard.NodeID) uint16 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.nodeRules(id)
}

func (d *Driver) nodeRules(id shard.NodeID) uint16 {
	if id == d.cfg.NodeID {
		return d.cfg.Rules
	}
	if p := d.peers[id]; p != nil && p.in != nil {
		return p.rules
	}
	return 0
}

// OfferRules makes a shard that this node leads stamp its next entries with the newest version
// that all the members have, and reports whether that is above the one in force.
//
// The shard must be the one that admits members, and members its list as of the index applied.
// Nothing is offered if its log goes further. Raft commits an entry only behind the log that its
// leader had, so a node that joins is either in the list or admitted under the new rules.
func (d *Driver) OfferRules(id shard.ID, applied uint64, members []shard.NodeID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.replica(id)
	if r == nil || r.refusal() != nil || r.log.last() != applied || len(r.queued)+len(r.pending) > 0 {
		return false
	}
	rules := d.cfg.Rules
	for _, node := range members {
		rules = min(rules, d.nodeRules(node))
	}
	if rules <= d.Rules() || slices.ContainsFunc(members, d.isLeaving) {
		return false
	}
	r.leader.offered = max(r.leader.offered, rules)
	return true
}

func (d *Driver) isLeaving(id shard.NodeID) bool { return d.peers[id] != nil && d.peers[id].leaving }

// adoptRules durably notes that a version is in force. It must come before anything is
// stored by that version, and the caller must not hold d.mu.
func (d *Driver) adoptRules(rules uint16) error {
	if rules <= d.Rules() {
		return nil
	}
	d.rulesMu.Lock()
	defer d.rulesMu.Unlock()
	if rules <= d.Rules() {
		return nil
	}
	if rules > d.cfg.Rules {
		return shard.NewerRules(rules, d.cfg.Rules)
	}
	if err := d.cfg.RecordRules(rules); err != nil {
		return err
	}
	d.inForce.Store(uint32(rules))
	d.cfg.Log.Info("every node has a new version of the rules, so it is in force and no node can be rolled back", "version", rules)
	return nil
}

// admitRules turns a peer away if either node lacks the rules that the other has in force.
func (d *Driver) admitRules(h hello) *fault.Error {
	err := shard.Admit(h.From, h.Rules, d.Rules())
	if err == nil {
		err = shard.Admit(d.cfg.NodeID, d.cfg.Rules, h.InForce)
	}
	if err == nil {
		err = d.adoptRules(h.InForce)
	}
	if err != nil {
		return fault.From(err)
	}
	return nil
}
