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
