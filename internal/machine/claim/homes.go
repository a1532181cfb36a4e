package claim

import (
	"github.com/cespare/xxhash/v2"

	"github.com/oncelog/oncelog/internal/shard"
)

// HomesMax is how many of a topic's partitions may be homes. Each append sends a claim to every one.
const HomesMax = 8

// StraysAskedMax is how many partitions with strays are all asked about every ID. Beyond it, an ID is
// looked for only in its record's own partition and in the one that murmur2 chose for it.
const StraysAskedMax = 256

// Homes says where a topic's IDs are remembered. It is chosen when the topic begins to deduplicate
// across its partitions, and stays the same until it stops. The zero value is a topic that does not.
type Homes struct {
	// Shards are the first partitions of the topic.
	Shards []shard.ID `cbor:"1,keyasint,omitempty"`
	// Since is the index of the metadata's entry that chose them.
	Since uint64 `cbor:"2,keyasint,omitempty"`
	// Strays is how many partitions the topic had while each remembered its own records' IDs.
	// Those IDs are away from their homes, and are looked for where they are until they expire.
	Strays int32 `cbor:"3,keyasint,omitempty"`
}

// Of returns the number of an ID's home. The hash has no key, so rotating the fingerprint key
// moves no ID. It is part of the stored format.
func (h *Homes) Of(id []byte) uint8 { return uint8(xxhash.Sum64(id) % uint64(len(h.Shards))) }
