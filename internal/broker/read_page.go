package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// errPaused ends a search that has had its time.
var errPaused = errors.New("the search has had its time")

// Page says where a call of ReadPage stopped.
type Page struct {
	// Next and Ends are the Resume and Ends of the next page. Ends is where the partitions ended at the first.
	Next, Ends map[int32]int64
	// Passed is how many offsets the page went through, with or without a match.
	Passed int64
	// Skipped says that a page with both Resume and Last left out records that were not among the last.
	Skipped bool
	// TooFar says that the Last records could not be found in time. Nothing else is set.
	TooFar bool
}

// ReadPage offers a selection's records to take until it declines one, which then starts the next page.
// It holds nothing between pages, and never waits for records. A search that has run for searchTime
// stops where it is, with or without a match. Unlike in Select, Last also applies after Resume.
func (b *partitionOps) ReadPage(ctx context.Context, t *meta.Topic, sel Selection, searchTime time.Duration, take func(*record.Record) bool) (*Page, error) {
	if err := b.requireLeaders(ctx, t, sel.Partitions); err != nil {
		return nil, err
	}
	last := sel.Last
	sel.Last, sel.Follow = 0, false
	r, err := b.Select(ctx, t, sel)
	if err != nil {
		return nil, err
	}
	if sel.searches() {
		r.pauseAt = time.Now().Add(searchTime)
	}
	page, before := &Page{Ends: r.Ends()}, r.Starts()
	if last > 0 {
		r.sel.Last = last
		if err := r.keepLast(ctx); errors.Is(err, errPaused) {
			return &Page{TooFar: true}, nil
		} else if err != nil {
			return nil, err
		}
		page.Skipped = len(sel.Resume) > 0 && slices.ContainsFunc(r.spans, func(s *span) bool { return s.next > before[s.p.Index] })
		r.pauseAt = time.Time{} // What is left has just been read once.
	}
	declined := map[int32]int64{}
	// What has been taken counts until the reply has left. A page ends early where memory is short.
	reservation, held := budget.ReservationFor(ctx), 0
	fits := func(one []record.Record) bool {
		first := held == 0
		held += footprint(one)
		return reservation.Fit(held) || first
	}
	for records, err := range r.Batches(ctx) {
		if err != nil && !errors.Is(err, errPaused) {
			return nil, err
		}
		for i := range records {
			rec := &records[i]
			if _, known := declined[rec.Partition]; !known && (len(declined) > 0 || !fits(records[i:i+1:i+1]) || !take(rec)) {
				declined[rec.Partition] = rec.Offset
			}
		}
		if len(declined) > 0 {
			break
		}
	}
	page.Next = r.Starts()
	for index, offset := range declined {
		page.Next[index] = offset
	}
	for index, next := range page.Next {
		page.Passed += next - before[index]
	}
	return page, nil
}

// requireLeaders fails soon if one of some partitions, or of all for nil, has no leader.
func (b *partitionOps) requireLeaders(ctx context.Context, t *meta.Topic, indexes []int32) error {
	if err := b.Authorize(ctx, acl.Read, acl.Topic(t.Name)); err != nil || !b.node.Clustered() {
		return err
	}
	began := time.Now()
	return fanout.Each(ctx, PartitionsOf(t), func(ctx context.Context, _ int, p Partition) error {
		if indexes != nil && !slices.Contains(indexes, p.Index) {
			return nil
		}
		return b.whileLed(ctx, p, began, func(ctx context.Context) error {
			_, err := b.Tell(ctx, p)
			return err
		})
	})
}

func (r *Reader) paused() bool { return !r.pauseAt.IsZero() && !time.Now().Before(r.pauseAt) }
