package engine

import (
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// Progress is how far a shard's replicas have come, as its leader knows it. Nodes send it to each other.
type Progress struct {
	Leader    shard.NodeID      `cbor:"1,keyasint"`
	Term      uint64            `cbor:"2,keyasint"`
	Committed uint64            `cbor:"3,keyasint"`
	Replicas  []ReplicaProgress `cbor:"4,keyasint"` // in order of node
}

// ReplicaProgress is one replica in a Progress.
type ReplicaProgress struct {
	Node    shard.NodeID `cbor:"1,keyasint"`
	Learner bool         `cbor:"2,keyasint,omitempty"`
	// Stored is the last entry that it is known to have. It is zero, and Silent means nothing,
	// until it has answered this leader.
	Stored uint64 `cbor:"3,keyasint,omitempty"`
	// Silent is how long ago the leader last heard from its node.
	Silent time.Duration `cbor:"4,keyasint,omitempty"`
}
