package cluster

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// replicaID is a Raft ID: the group's generation when the replica was added, then its node.
type replicaID uint64

func newReplicaID(generation uint32, node shard.NodeID) replicaID {
	return replicaID(generation)<<32 | replicaID(uint32(node))
}

func (id replicaID) node() shard.NodeID { return shard.NodeID(uint32(id)) }
func (id replicaID) generation() uint32 { return uint32(id >> 32) }

type member struct {
	ID      replicaID    `cbor:"1,keyasint"`
	Disk    shard.DiskID `cbor:"2,keyasint"`
	Learner bool         `cbor:"3,keyasint,omitempty"`
}

// groupConfig is a group's members at one index, at most one on each node. It is never changed in place.
type groupConfig struct {
	Members    []member `cbor:"1,keyasint"`
	Generation uint32   `cbor:"2,keyasint,omitempty"` // how many changes there have been
	Version    uint64   `cbor:"3,keyasint,omitempty"` // of the newest plan acted on
}

func foundingConfig(founders []shard.Founder, own shard.DiskID) (r groupConfig) {
	for _, f := range founders {
		if f.Disk == 0 {
			f.Disk = own
		}
		r.Members = append(r.Members, member{ID: newReplicaID(0, f.Node), Disk: f.Disk})
	}
	return r
}

func (r groupConfig) on(node shard.NodeID) (member, bool) {
	for _, m := range r.Members {
		if m.ID.node() == node {
			return m, true
		}
	}
	return member{}, false
}

func (r groupConfig) has(id replicaID) bool {
	m, ok := r.on(id.node())
	return ok && m.ID == id
}

// removed reports whether id was once a member and never will be again.
func (r groupConfig) removed(id replicaID) bool {
	return r.Generation > 0 && id.generation() <= r.Generation && !r.has(id)
}

func (r groupConfig) voters() (n int) {
	for _, m := range r.Members {
		if !m.Learner {
			n++
		}
	}
	return n
}

func (r groupConfig) confState() *pb.ConfState {
	cs := &pb.ConfState{AutoLeave: new(false)}
	for _, m := range r.Members {
		if m.Learner {
			cs.Learners = append(cs.Learners, uint64(m.ID))
		} else {
			cs.Voters = append(cs.Voters, uint64(m.ID))
		}
	}
	return cs
}

// change adds, promotes or removes one member of the configuration of one generation.
type change struct {
	Member     member `cbor:"1,keyasint"`
	Remove     bool   `cbor:"2,keyasint,omitempty"`
	Generation uint32 `cbor:"3,keyasint,omitempty"`
	Version    uint64 `cbor:"4,keyasint,omitempty"`
}

func (c change) confChange() *pb.ConfChange {
	kind := pb.ConfChangeAddNode
	if c.Remove {
		kind = pb.ConfChangeRemoveNode
	} else if c.Member.Learner {
		kind = pb.ConfChangeAddLearnerNode
	}
	return &pb.ConfChange{Type: kind.Enum(), NodeId: new(uint64(c.Member.ID)), Context: encode(c)}
}

func decodeChange(data []byte) (c change, err error) {
	var cc pb.ConfChange
	if err = proto.Unmarshal(data, &cc); err == nil {
		err = shard.Unmarshal(cc.Context, &c)
	}
	if err != nil {
		return c, fmt.Errorf("decode a change of members: %w", err)
	}
	return c, nil
}

// after returns the configuration that c makes. A change meant for another generation, as
// a forced recovery may leave in the log, does nothing.
func (r groupConfig) after(c change) (_ groupConfig, applied bool) {
	if c.Generation != r.Generation {
		return r, false
	}
	members := slices.DeleteFunc(slices.Clone(r.Members), func(m member) bool { return m.ID == c.Member.ID })
	if !c.Remove {
		members = append(members, c.Member)
	}
	return groupConfig{Members: members, Generation: r.Generation + 1, Version: max(r.Version, c.Version)}, true
}

// savedRaft is this driver's part of a shard's checkpoint.
type savedRaft struct {
	Self   replicaID   `cbor:"1,keyasint"`
	Config groupConfig `cbor:"2,keyasint"`
	Term   uint64      `cbor:"3,keyasint,omitempty"`
	Vote   uint64      `cbor:"4,keyasint,omitempty"`
	Commit uint64      `cbor:"5,keyasint,omitempty"`
	Rules  uint16      `cbor:"6,keyasint,omitempty"`
	// Staged names a scratch directory whose files must replace the shard's before it is restored.
	Staged string `cbor:"7,keyasint,omitempty"`
	// Founders is kept for the metadata shard, to answer founders that start late.
	Founders []shard.Founder `cbor:"8,keyasint,omitempty"`
}

func decodeSavedRaft(saved engine.Saved) (s savedRaft, err error) {
	if err = shard.Unmarshal(saved.Raft, &s); err == nil && s.Self.node() <= 0 {
		err = errors.New("it names no replica")
	}
	if err != nil {
		return s, fmt.Errorf("decode the Raft state of %s: %w", saved.Spec, err)
	}
	return s, nil
}

// encode is for this package's own types, which always encode.
func encode(v any) []byte {
	data, err := shard.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}
