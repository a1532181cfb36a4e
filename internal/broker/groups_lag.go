package broker

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Lag is how far a position is behind its partition.
type Lag struct {
	group.Position
	Ends partition.Ends
	// Records are unacknowledged and can be read, and Missed are unacknowledged and deleted.
	Records, Bytes, Missed int64
	// Protecting says that retention waits for this position.
	Protecting bool
	// Err is why the partition could not say, in which case the numbers are not to be trusted.
	Err error
}

// Lags returns the lag of each position of each group, with one call to each partition.
// It counts offsets, which is exact unless gaps or markers lie among the records, and no bytes.
func (b *groupOps) Lags(ctx context.Context, groups []group.Description) [][]Lag {
	lags := make([][]Lag, len(groups))
	byPartition := map[Partition][]*Lag{}
	for i, d := range groups {
		lags[i] = make([]Lag, len(d.Positions))
		for j, pos := range d.Positions {
			lags[i][j] = Lag{Position: pos, Protecting: b.node.Standing(d.Name, pos.Partition) == group.Protecting}
			p := pos.Partition
			byPartition[p] = append(byPartition[p], &lags[i][j])
		}
	}
	_ = fanout.Each(ctx, slices.Collect(maps.Keys(byPartition)), func(ctx context.Context, _ int, p Partition) error {
		b.fillLags(ctx, p, byPartition[p])
		return nil
	})
	return lags
}

func (b *groupOps) fillLags(ctx context.Context, p Partition, lags []*Lag) {
	slices.SortFunc(lags, func(a, b *Lag) int { return cmp.Compare(a.Offset, b.Offset) })
	req := &partition.Offsets{Offsets: make([]int64, len(lags))}
	for i, lag := range lags {
		req.Offsets[i] = max(lag.Offset, 0)
	}
	next, err := ask(ctx, b.core, acl.Describe, p, partition.NextData, req)
	for i, lag := range lags {
		if lag.Err = err; err == nil {
			lag.Ends, lag.Missed = next.Ends, next.Ends.Missed(req.Offsets[i])
			lag.Records = max(0, next.Ends.Stable-max(next.Offsets[i], next.Ends.Start)-lag.Acked)
		}
	}
}

// ExactLags is Lags for one group, with records and bytes counted from the partitions' batches.
func (b *groupOps) ExactLags(ctx context.Context, d *group.Description) []Lag {
	lags := b.Lags(ctx, []group.Description{*d})[0]
	_ = fanout.Each(ctx, d.Positions, func(ctx context.Context, i int, pos group.Position) error {
		lag, p := &lags[i], pos.Partition
		var backlog cursor.Backlog
		switch {
		case lag.Err != nil:
		case pos.Holes > 0 && len(d.Members) == 0: // Kafka's consumers know nothing of single acknowledgements.
			backlog, lag.Err = b.CursorBacklog(ctx, Cursor{Name: d.Name, Partition: p})
		default:
			lag.Err = b.addBacklog(ctx, &backlog, p, []group.Range{{From: max(pos.Offset, 0), To: math.MaxInt64}})
		}
		lag.Records, lag.Bytes, lag.Missed = backlog.Records, backlog.Bytes, backlog.Missed
		return nil
	})
	return lags
}
