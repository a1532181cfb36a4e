package batch

import (
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Marker ends a producer's transaction in one partition.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	Commit           bool
	CoordinatorEpoch int32
	Timestamp        int64 // milliseconds
}

// A marker's key is a version and a type, and its value a version and the coordinator's epoch.
const (
	markerKeySize   = 4
	markerValueSize = 6
	markerCommit    = 1
)

// BuildMarker appends m's control batch, with base offset zero, to dst.
func BuildMarker(dst []byte, m Marker) Batch {
	var key [markerKeySize]byte
	if m.Commit {
		be.PutUint16(key[2:], markerCommit)
	}
	var value [markerValueSize]byte
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))

	out := Build(dst, []record.Record{{Key: key[:], Value: value[:]}}, Options{
		Now:      time.UnixMilli(m.Timestamp),
		Producer: &Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch, Sequence: -1, Transactional: true},
	})
	b := out[len(dst):]
	b.setAttribute(attrControl, true)
	b.seal()
	return out
}

// Marker reads a control batch.
func (b Batch) Marker() (Marker, error) {
	var it Iter
	defer it.Close()
	it.Reset(b)
	if !b.Control() || !it.Next() || len(it.Key) < markerKeySize || len(it.Value) < markerValueSize || be.Uint16(it.Key[2:]) > markerCommit {
		return Marker{}, fault.New(fault.CorruptBatch, "the batch at offset %d is not a transaction marker", b.BaseOffset())
	}
	return Marker{
		ProducerID:       b.ProducerID(),
		ProducerEpoch:    b.ProducerEpoch(),
		Commit:           be.Uint16(it.Key[2:]) == markerCommit,
		CoordinatorEpoch: int32(be.Uint32(it.Value[2:])),
		Timestamp:        b.MaxTimestamp(),
	}, nil
}
