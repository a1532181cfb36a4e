package mirror

import (
	"context"
	"errors"
	"hash/maphash"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// An anchor stands for a copy's last record. A source that has lost its tail and been written
// to again shows neither in its offsets nor, after a restore, in its epochs. It shows here.
type anchor struct {
	offset, millis int64
	key, value     uint64 // hashes
}

var anchorSeed = maphash.MakeSeed()

func anchorOf(r *record.Record) anchor {
	return anchor{r.Offset, r.Time.UnixMilli(), maphash.Bytes(anchorSeed, r.Key), maphash.Bytes(anchorSeed, r.Value)}
}

// lastRecord returns the anchor of a partition, or nil if it has none.
func lastRecord(ctx context.Context, machine *partition.Partition, ends partition.Ends) (*anchor, error) {
	if ends.High <= ends.Start {
		return nil, nil
	}
	reply, err := machine.Read(ctx, &partition.ReadRequest{From: ends.High - 1, To: ends.High, MaxRecords: 1})
	switch {
	case errors.Is(err, fault.Damaged): // That is reported elsewhere, and need not end the copy.
		return nil, nil
	case err != nil || len(reply.Records) == 0:
		return nil, err
	}
	return new(anchorOf(&reply.Records[0])), nil
}

// contradicts reports whether one of the source's batches shows another history than that of a copy which
// has got to next. A record that is missing shows nothing, since compaction may have removed it.
func (a *anchor) contradicts(b batch.Batch, committed bool, next int64) (bool, error) {
	switch {
	case b.Count() == 0 || b.LastOffset() < a.offset || b.BaseOffset() >= next:
		return false, nil
	case !committed:
		return b.BaseOffset() <= a.offset, nil
	}
	records, err := new(batch.Decoder).Append(nil, b)
	for i := range records {
		if r := &records[i]; r.Offset >= a.offset && r.Offset < next && anchorOf(r) != *a {
			return true, nil
		}
	}
	return false, err
}
