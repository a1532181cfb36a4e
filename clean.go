package oncelog

import (
	"context"

	"github.com/oncelog/oncelog/internal/backend"
)

// Cleaned says what [Topic.Clean] or [Topic.Erase] did, over all partitions.
type Cleaned struct {
	// BytesFreed is the size of what retention deleted and compaction removed.
	BytesFreed int64
	// RecordsRemoved counts the records that compaction removed.
	RecordsRemoved int64
	// ValuesErased is how many values the erased key had.
	ValuesErased int64
}

func sumCleaned(partitions []backend.Cleaned, err error) (sum Cleaned, _ error) {
	if err != nil {
		return sum, err
	}
	for _, p := range partitions {
		sum.BytesFreed += p.BytesFreed
		sum.RecordsRemoved += p.RecordsRemoved
		sum.ValuesErased += p.ValuesErased
	}
	return sum, nil
}

// Clean runs retention and compaction now, on every replica. It returns once no file, the
// journal included, holds a record that was truncated, expired or superseded before the call.
// If an open transaction or min.compaction.lag.ms is in the way, it cleans what it can, then
// fails and names that.
func (t *Topic) Clean(ctx context.Context) (Cleaned, error) {
	return sumCleaned(t.backend.Clean(ctx))
}

// Erase writes a tombstone for key wherever it has a value, then cleans as [Topic.Clean]
// does. The topic must be compacted. The key itself stays in its tombstone for
// delete.retention.ms, and for as long as that is its partition's last record.
func (t *Topic) Erase(ctx context.Context, key []byte) (Cleaned, error) {
	return sumCleaned(t.backend.Erase(ctx, key))
}
