package oncelog

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/eventid"
)

// IDMemory is what a topic remembers of one ID. The zero value is nothing.
type IDMemory struct {
	// Stored is when the first event with the ID was stored, or its transaction committed.
	// It is zero unless another such event would be dropped.
	Stored time.Time
	// TombstoneStored is the same for a record with no value, whose ID is remembered apart.
	TombstoneStored time.Time
	// InTransaction says that an open transaction has stored the ID, which counts once that commits.
	InTransaction bool
}

// CheckIDs returns what the topic remembers of each ID, which includes every append that was
// acknowledged before the call. It takes up to 100,000 IDs, and fails if the topic has no window.
// An ID of several parts is given as [JoinID] makes it.
func (t *Topic) CheckIDs(ctx context.Context, ids ...string) ([]IDMemory, error) {
	return t.recall(ctx, ids, false)
}

// ForgetIDs makes the topic store events and tombstones with these IDs again, and deletes no record.
// It returns what CheckIDs would have. An ID that is in an open transaction stays there.
// After an error, some of the IDs may have been forgotten.
func (t *Topic) ForgetIDs(ctx context.Context, ids ...string) ([]IDMemory, error) {
	return t.recall(ctx, ids, true)
}

func (t *Topic) recall(ctx context.Context, ids []string, forget bool) (memories []IDMemory, _ error) {
	found, err := t.backend.RecallIDs(ctx, ids, forget)
	for _, m := range found {
		memories = append(memories, IDMemory(m))
	}
	return memories, err
}

// JoinID returns the ID that several parts make, as when dedup.id names several. One part is the ID itself.
func JoinID(parts ...string) string { return eventid.JoinStrings(parts) }
