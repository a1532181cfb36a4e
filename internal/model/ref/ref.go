package ref

import (
	"fmt"

	"github.com/oncelog/oncelog/internal/shard"
)

// Partition names one partition for good: it never reaches a later topic of the same name.
type Partition struct {
	Shard shard.ID `cbor:"1,keyasint"`
	Topic string   `cbor:"2,keyasint"`
	Index int32    `cbor:"3,keyasint,omitempty"`
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }
