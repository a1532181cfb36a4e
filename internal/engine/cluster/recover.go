package cluster

import (
	"errors"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

// Recovery from lost nodes has two steps. Recover, on each stopped survivor, records what the
// node holds. Once started, the survivors take no part in Raft until each has read the
// others' inventories. Those do not change, so all reach the same choices without a leader.

// Loss is what an operator says of the cluster's nodes.
type Loss struct {
	Lost []shard.NodeID
	// Survivors are waited for even if no copy of the metadata lists them.
	Survivors []shard.NodeID
}

// KnownNode is a member of the cluster, as a copy of the metadata has it.
type KnownNode struct {
	Address string       `cbor:"1,keyasint,omitempty"`
	Disk    shard.DiskID `cbor:"2,keyasint,omitempty"`
}

// Copy describes a survivor's replica of a shard.
type Copy struct {
	Spec   shard.Spec     `cbor:"1,keyasint"`
	Voters []shard.NodeID `cbor:"2,keyasint,omitempty"` // sorted
	// Last and LastTerm are those of its last entry, which may never have been acknowledged.
	Last     uint64 `cbor:"3,keyasint,omitempty"`
	LastTerm uint64 `cbor:"4,keyasint,omitempty"`
	// Damage is the first fault that was found in its files. If Stopped, it cannot run at all.
	Damage  string `cbor:"5,keyasint,omitempty"`
	Stopped bool   `cbor:"6,keyasint,omitempty"`

	Term       uint64 `cbor:"7,keyasint,omitempty"`
	Generation uint32 `cbor:"8,keyasint,omitempty"`
	// Changing is set if a change of members waits in its log.
	Changing bool `cbor:"9,keyasint,omitempty"`
}

// Inventory is what a survivor held when Recover ran. Each list is sorted.
type Inventory struct {
	Node      shard.NodeID               `cbor:"1,keyasint"`
	Disk      shard.DiskID               `cbor:"2,keyasint"`
	Lost      []shard.NodeID             `cbor:"3,keyasint"`
	LostDisks []shard.DiskID             `cbor:"4,keyasint,omitempty"`
	Survivors []shard.NodeID             `cbor:"5,keyasint,omitempty"` // as the operator gave them
	Nodes     map[shard.NodeID]KnownNode `cbor:"6,keyasint,omitempty"`
	Copies    []Copy                     `cbor:"7,keyasint,omitempty"`
}

// Awaited returns the other survivors that this one knows of.
func (inv *Inventory) Awaited() []shard.NodeID {
	all := slices.AppendSeq(slices.Clone(inv.Survivors), maps.Keys(inv.Nodes))
	return slices.DeleteFunc(sortedSet(all), func(id shard.NodeID) bool { return id == inv.Node || slices.Contains(inv.Lost, id) })
}

// Recover prepares a stopped member's directory to go on without the lost nodes, and reads
// all its files to find damage. members returns the nodes in the directory's metadata, once
// that is loaded. The inventory is nil if the cluster has recovered from this loss already.
func Recover(cfg Config, loss Loss, members func() map[shard.NodeID]KnownNode, dryRun bool) (inv *Inventory, err error) {
	if _, err := readDiskFile(cfg.FS, cfg.Dir); err != nil {
		return nil, errors.Join(errors.New("the directory is not that of a cluster's member"), err)
	}
	cfg.Listener = nil
	d, err := load(cfg)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	inv = &Inventory{Node: d.cfg.NodeID, Disk: d.diskID, Lost: sortedSet(loss.Lost), Survivors: sortedSet(loss.Survivors), Nodes: members()}
	d.addMetaMembers(inv)
	unknown := d.findLostDisks(inv)
	file := d.recovery.file
	if file.Pending == nil && file.Done != nil && isSubset(inv.LostDisks, file.LostDisks) && isSubset(unknown, file.Done.Own.Lost) {
		return nil, nil
	}
	if len(unknown) > 0 && len(loss.Survivors) == 0 {
		return nil, fault.New(fault.InvalidRequest, "--lost names %v, which node %d does not know as members. Check the list. If they joined "+
			"while it was down, others may have too: name every node that is left in --survivors", unknown, inv.Node)
	}
	for _, r := range d.replicas.Sorted() {
		if !d.disk.retired(r.spec.ID, r.id) {
			inv.Copies = append(inv.Copies, r.describe())
		}
	}
	// Another survivor may have acted on the inventory that is there.
	if dryRun || file.Pending != nil && slices.Equal(file.Pending.Lost, inv.Lost) && slices.Equal(file.Pending.Survivors, inv.Survivors) {
		return inv, nil
	}
	file.Pending = inv
	return inv, file.write(d.cfg.Config)
}

// CancelRecovery undoes a Recover that has not taken effect, and reports whether there was one.
func CancelRecovery(cfg engine.Config) (bool, error) {
	file, err := readRecoveryFile(cfg)
	if err != nil || file.Pending == nil {
		return false, err
	}
	file.Pending = nil
	return true, file.write(cfg)
}

// addMetaMembers adds the nodes that hold the metadata, as its whole log has them. After a
// crash the last entries are not known to be committed, so the loaded metadata lacks them.
func (d *Driver) addMetaMembers(inv *Inventory) {
	r := d.replica(shard.MetaID)
	if r == nil {
		return
	}
	newest := r.config
	if r.failure() == nil {
		for _, e := range r.log.between(r.applied, r.log.last()) {
			if !isConfig(e) {
				continue
			}
			if c, err := decodeChange(e.Data); err == nil {
				newest, _ = newest.after(c)
			}
		}
	}
	for _, m := range newest.Members {
		inv.Nodes[m.ID.node()] = KnownNode{Address: inv.Nodes[m.ID.node()].Address, Disk: m.Disk}
	}
}

// findLostDisks fills in inv.LostDisks, and returns the lost nodes that this one has never heard of.
func (d *Driver) findLostDisks(inv *Inventory) (unknown []shard.NodeID) {
	for _, id := range inv.Lost {
		before := len(inv.LostDisks)
		if n, ok := inv.Nodes[id]; ok {
			inv.LostDisks = append(inv.LostDisks, n.Disk)
		}
		for _, r := range d.replicas.Sorted() {
			if m, ok := r.config.on(id); ok {
				inv.LostDisks = append(inv.LostDisks, m.Disk)
			}
		}
		if len(inv.LostDisks) == before {
			unknown = append(unknown, id)
		}
	}
	inv.LostDisks = slices.DeleteFunc(sortedSet(inv.LostDisks), func(disk shard.DiskID) bool { return disk == 0 })
	return unknown
}

// describe is for a replica that has not joined its group.
func (r *replica) describe() Copy {
	c := Copy{Spec: r.spec, Last: r.log.last(), Term: r.hard.term, Generation: r.config.Generation}
	for _, m := range r.config.Members {
		if !m.Learner {
			c.Voters = append(c.Voters, m.ID.node())
		}
	}
	slices.Sort(c.Voters)
	if err := r.failure(); err != nil {
		c.Damage, c.Stopped = err.Error(), true
		return c
	}
	c.LastTerm, _ = r.log.Term(c.Last) // The log always has the term of its last entry.
	c.Changing = slices.ContainsFunc(r.log.between(r.applied, c.Last), isConfig)
	if machine, ok := r.machine.(interface {
		Check(*inspect.Inspector) error
	}); ok {
		in := new(inspect.Inspector)
		if err := machine.Check(in); err != nil {
			c.Damage = err.Error()
		} else if len(in.Findings) > 0 {
			c.Damage = in.Findings[0].Path + ": " + in.Findings[0].Problem
		}
	}
	return c
}

func sortedSet[T shard.NodeID | shard.DiskID](list []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(list)))
}

func isSubset[T comparable](some, all []T) bool {
	return !slices.ContainsFunc(some, func(v T) bool { return !slices.Contains(all, v) })
}
