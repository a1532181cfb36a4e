package broker

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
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

// A call of Lags reads about lagReadBytes of the logs, or lagReadBytesMin of each if that is more.
const lagReadBytes, lagReadBytesMin = 64 << 20, 64 << 10

// Lags returns the lag of each position of each group, with one call to each partition. It counts records
// as ExactLags does, and no bytes. What it cannot read in one call is estimated, until later calls have read it.
func (b *groupOps) Lags(ctx context.Context, groups []group.Description) [][]Lag {
	lags, byPartition := b.emptyLags(groups)
	readBytes := max(lagReadBytes/int64(max(len(byPartition), 1)), lagReadBytesMin)
	began := time.Now()
	_ = fanout.Each(ctx, slices.Collect(maps.Keys(byPartition)), func(ctx context.Context, _ int, p Partition) error {
		err := b.whileLed(ctx, p, began, func(ctx context.Context) error {
			if b.router.Rules() < shard.Rules2 {
				return b.countOffsets(ctx, p, byPartition[p])
			}
			return b.countRecords(ctx, p, byPartition[p], readBytes)
		})
		for _, lag := range byPartition[p] {
			lag.Err = cmp.Or(err, lag.Err)
		}
		return nil
	})
	return lags
}

// groupLag is a Lag that is being worked out.
type groupLag struct {
	*Lag
	group *group.Description
}

// skipsAcked reports whether single acknowledgements count. Kafka's consumers know nothing of them.
func (l groupLag) skipsAcked() bool { return l.Holes > 0 && len(l.group.Members) == 0 }

func (b *groupOps) emptyLags(groups []group.Description) ([][]Lag, map[Partition][]groupLag) {
	lags, byPartition := make([][]Lag, len(groups)), map[Partition][]groupLag{}
	for i, d := range groups {
		lags[i] = make([]Lag, len(d.Positions))
		for j, pos := range d.Positions {
			lags[i][j] = Lag{Position: pos, Protecting: b.node.Standing(d.Name, pos.Partition) == group.Protecting}
			p := pos.Partition
			byPartition[p] = append(byPartition[p], groupLag{&lags[i][j], &groups[i]})
		}
	}
	return lags, byPartition
}

func (b *groupOps) countRecords(ctx context.Context, p Partition, lags []groupLag, readBytes int64) error {
	req, unacked := &partition.TallyRequest{ReadBytes: readBytes}, make([][]group.Range, len(lags))
	for i, lag := range lags {
		if lag.skipsAcked() {
			lag.Err = b.eachUnacked(ctx, acl.Describe, Cursor{Name: lag.group.Name, Partition: p}, 0, func(page *group.UnackedReply) (bool, error) {
				unacked[i] = append(unacked[i], page.Ranges...)
				return true, nil
			})
		} else {
			unacked[i] = []group.Range{{From: max(lag.Offset, 0), To: math.MaxInt64}}
		}
		for _, r := range unacked[i] {
			req.Spans = append(req.Spans, partition.Span{From: r.From, To: r.To})
		}
	}
	reply, err := ask(ctx, b.core, acl.Describe, p, partition.Tally, req)
	if err != nil {
		return err
	}
	next := 0
	for i, lag := range lags {
		lag.Ends, lag.Missed = reply.Ends, offsetsBelow(unacked[i], reply.Ends.Deleted)
		for range unacked[i] {
			lag.Records += reply.Records[next]
			next++
		}
	}
	return nil
}

// countOffsets is for a cluster in which some node cannot count records. Gaps and markers among them count too.
func (b *groupOps) countOffsets(ctx context.Context, p Partition, lags []groupLag) error {
	slices.SortFunc(lags, func(a, b groupLag) int { return cmp.Compare(a.Offset, b.Offset) })
	req := &partition.Offsets{Offsets: make([]int64, len(lags))}
	for i, lag := range lags {
		req.Offsets[i] = max(lag.Offset, 0)
	}
	next, err := ask(ctx, b.core, acl.Describe, p, partition.NextData, req)
	if err != nil {
		return err
	}
	for i, lag := range lags {
		lag.Ends, lag.Missed = next.Ends, next.Ends.Missed(req.Offsets[i])
		lag.Records = max(0, next.Ends.Stable-max(next.Offsets[i], next.Ends.Start)-lag.Acked)
	}
	return nil
}

// ExactLags is Lags for one group, with bytes too, and with no limit on what it reads.
func (b *groupOps) ExactLags(ctx context.Context, d *group.Description) []Lag {
	lags := b.Lags(ctx, []group.Description{*d})[0]
	_ = fanout.Each(ctx, d.Positions, func(ctx context.Context, i int, pos group.Position) error {
		lag, p := &lags[i], pos.Partition
		var backlog cursor.Backlog
		switch {
		case lag.Err != nil:
		case groupLag{lag, d}.skipsAcked():
			backlog, lag.Err = b.CursorBacklog(ctx, Cursor{Name: d.Name, Partition: p})
		default:
			lag.Err = b.addBacklog(ctx, &backlog, p, []group.Range{{From: max(pos.Offset, 0), To: math.MaxInt64}})
		}
		lag.Records, lag.Bytes, lag.Missed = backlog.Records, backlog.Bytes, backlog.Missed
		return nil
	})
	return lags
}
