package ref

import (
	"fmt"
)

// Shard names a shard within its cluster. Package shard calls it ID.
type Shard uint64

// Partition names one partition for good: it never reaches a later topic of the same name.
type Partition struct {
	Shard Shard  `cbor:"1,keyasint"`
	Topic string `cbor:"2,keyasint"`
	Index int32  `cbor:"3,keyasint,omitempty"`
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Epoch names the seek that a read came after. A cursor's epoch rises with each seek and
// Kafka commit, and a cursor that is deleted and made again repeats none.
type Epoch uint64

// Cursor names a cursor in one partition, and the reader that acts on it.
type Cursor struct {
	Name      string    `cbor:"1,keyasint"`
	Partition Partition `cbor:"2,keyasint"`
	// Reader is the token that opening the cursor gave. A stale one gives fault.CursorFenced.
	// Zero acts from outside, whoever is reading.
	Reader uint64 `cbor:"3,keyasint,omitempty"`
	// Epoch is the one that a read gave. A stale one gives fault.CursorFenced. Opening and seeking ignore it.
	Epoch Epoch `cbor:"4,keyasint,omitempty"`
}
