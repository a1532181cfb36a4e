package meta

import (
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on ID sets. Each is safe to send again.
var (
	CreateIDSet = define(0x0130, "CreateIDSet", createIDSet)
	// AlterIDSet sets the request's Window and LockTimeout, where they are not zero.
	AlterIDSet  = define(0x0131, "AlterIDSet", alterIDSet)
	DeleteIDSet = define(0x0132, "DeleteIDSet", deleteIDSet)
)

// Limits on ID sets.
const (
	IDSetsMax      = 1000
	IDSetShardsMax = 64
)

// IDSet is a named set of remembered and locked IDs.
type IDSet struct {
	Name        string        `cbor:"1,keyasint"`
	ID          UUID          `cbor:"2,keyasint"`
	Created     time.Time     `cbor:"3,keyasint"`
	Shards      []shard.ID    `cbor:"4,keyasint"`
	Window      time.Duration `cbor:"5,keyasint"`
	LockTimeout time.Duration `cbor:"6,keyasint"`
	// Version is the index of its last change.
	Version uint64 `cbor:"7,keyasint"`
}

// IDSet returns the ID set of a name, or fault.UnknownIDSet.
func (v *View) IDSet(name string) (*IDSet, error) {
	if s := v.IDSets[name]; s != nil {
		return s, nil
	}
	return nil, fault.New(fault.UnknownIDSet, "ID set %.260q does not exist; create it with `oncelog ids create`", name)
}

// IDSetRequest names an ID set by both name and ID, with what the command needs beside.
type IDSetRequest struct {
	Name        string        `cbor:"1,keyasint"`
	ID          UUID          `cbor:"2,keyasint"`
	Shards      int           `cbor:"3,keyasint,omitempty"`
	Window      time.Duration `cbor:"4,keyasint,omitempty"`
	LockTimeout time.Duration `cbor:"5,keyasint,omitempty"`
}

// CheckIDSetName holds a set's name to the rules for a topic's.
func CheckIDSetName(name string) error { return checkName(fault.InvalidRequest, "set", name) }

func createIDSet(e *edit, req *IDSetRequest) error {
	if err := CheckIDSetName(req.Name); err != nil {
		return err
	}
	p := e.newPlanner()
	switch old := e.IDSets[req.Name]; {
	case old != nil && old.ID == req.ID:
		return nil
	case old != nil:
		return fault.New(fault.AlreadyExists, "ID set %q already exists", req.Name)
	case len(e.IDSets) >= IDSetsMax:
		return fault.New(fault.LimitReached, "there are already %d ID sets, which is the limit", IDSetsMax)
	case req.Shards < 1 || req.Shards > IDSetShardsMax:
		return fault.New(fault.InvalidRequest, "an ID set has 1 to %d shards, not %d", IDSetShardsMax, req.Shards)
	case req.Window <= 0 || req.LockTimeout <= 0:
		return fault.New(fault.InvalidSetting, "an ID set's window and lock timeout must be above zero")
	}
	if err := p.checkFactor(AutoReplicas); err != nil {
		return err
	}
	s := &IDSet{Name: req.Name, ID: req.ID, Created: e.now, Window: req.Window, LockTimeout: req.LockTimeout, Version: e.index}
	for i := range int32(req.Shards) {
		// The directory is named for the shard, so that no file system can confuse two sets.
		spec := shard.Spec{Kind: shard.KindIDSet, Name: s.Name, Index: i, Dir: fmt.Sprintf("ids/%d", e.NextShard)}
		s.Shards = append(s.Shards, e.addShard(spec, AutoReplicas, p.pick(AutoReplicas)))
	}
	e.IDSets[s.Name] = s
	return nil
}

func alterIDSet(e *edit, req *IDSetRequest) error {
	old := e.IDSets[req.Name]
	switch {
	case old == nil || old.ID != req.ID:
		return fault.New(fault.UnknownIDSet, "ID set %q has been deleted", req.Name)
	case req.Window < 0 || req.LockTimeout < 0:
		return fault.New(fault.InvalidSetting, "an ID set's window and lock timeout must be above zero")
	}
	s := *old
	s.Version = e.index
	if req.Window > 0 {
		s.Window = req.Window
	}
	if req.LockTimeout > 0 {
		s.LockTimeout = req.LockTimeout
	}
	e.IDSets[s.Name] = &s
	return nil
}

func deleteIDSet(e *edit, req *IDSetRequest) error {
	if s := e.IDSets[req.Name]; s != nil && s.ID == req.ID {
		for _, id := range s.Shards {
			e.removeShard(id)
		}
		delete(e.IDSets, s.Name)
	}
	return nil
}
