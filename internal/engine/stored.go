package engine

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// StampBytes is the size of what precedes a command's request in the journal.
const StampBytes = 20

var errShortEntry = errors.New("an entry is too short to hold a command")

// PutStamp encodes the fields of e that its record's header does not hold.
func PutStamp(b *[StampBytes]byte, e *shard.Entry) {
	binary.LittleEndian.PutUint64(b[0:], uint64(e.Clock))
	binary.LittleEndian.PutUint64(b[8:], uint64(e.Wall))
	binary.LittleEndian.PutUint16(b[16:], e.Rules)
	binary.LittleEndian.PutUint16(b[18:], uint16(e.Op))
}

// DecodeEntry fills e from a stamp and the request that follows it.
func DecodeEntry(e *shard.Entry, term, index uint64, data []byte) error {
	if len(data) < StampBytes {
		return errShortEntry
	}
	*e = shard.Entry{
		Index: index, Term: term,
		Clock: shard.Time(binary.LittleEndian.Uint64(data[0:])),
		Wall:  int64(binary.LittleEndian.Uint64(data[8:])),
		Rules: binary.LittleEndian.Uint16(data[16:]),
		Op:    shard.Code(binary.LittleEndian.Uint16(data[18:])),
		Data:  data[StampBytes:],
	}
	return nil
}

// Saved is a shard as its checkpoint records it.
type Saved struct {
	Spec  shard.Spec `cbor:"1,keyasint"`
	Index uint64     `cbor:"2,keyasint,omitempty"`
	Term  uint64     `cbor:"3,keyasint,omitempty"`
	// Clock and Wall are one reading of the shard's clock and the system's.
	Clock shard.Time `cbor:"4,keyasint,omitempty"`
	Wall  int64      `cbor:"5,keyasint,omitempty"`
	State []byte     `cbor:"6,keyasint,omitempty"`
	// Removed marks a shard whose files may not all be deleted yet.
	Removed bool `cbor:"7,keyasint,omitempty"`
	// Raft belongs to the cluster's driver, and is empty on a single node.
	Raft []byte `cbor:"8,keyasint,omitempty"`
}

func (s *Saved) change(from journal.Pos, tail []byte) journal.Change {
	data, err := shard.Marshal(s)
	if err != nil {
		panic(err) // It holds only numbers, text and bytes.
	}
	return journal.Change{Action: journal.Put, Checkpoint: journal.Checkpoint{
		Shard: uint64(s.Spec.ID), From: from, Data: data, Tail: tail,
	}}
}

func decodeSaved(c journal.Checkpoint) (s Saved, err error) {
	if err = shard.Unmarshal(c.Data, &s); err == nil {
		err = s.Spec.Check()
	}
	if err != nil {
		return s, fmt.Errorf("decode the checkpoint of shard %d: %w", c.Shard, err)
	}
	return s, nil
}
