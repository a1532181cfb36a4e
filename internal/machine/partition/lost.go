package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// A repair notes the offsets that it cut out, and the replica forgets their records when it next
// leads, before it takes an append. The repair cannot do that itself: the journal's entries
// must replay against the state that first judged them.
//
// The lost records' IDs cannot be read. They are among those committed between the IDs of the
// records on either side, and are the ones of these that no surviving record has.
// A topic whose IDs have homes needs an audit for that: see audit.go.

const (
	// suspectsMax is how many IDs are held in memory. More take more passes over the log.
	suspectsMax = 4 << 20
	// forgetIDsMax is how many IDs one entry forgets.
	forgetIDsMax = 1 << 16
	// lookBackOffsets is how far before a loss the search for commit times starts, in a log that
	// has all its records. A lost record may have used a neighbour's ID after that expired.
	lookBackOffsets = 4096

	never = shard.Time(math.MaxInt64 / 2)
)

// joinSpans sorts spans and joins those that touch.
func joinSpans(spans []Span) (joined []Span) {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	for _, s := range spans {
		if n := len(joined); n > 0 && s.From <= joined[n-1].To {
			joined[n-1].To = max(joined[n-1].To, s.To)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// forgetLost returns once the partition has forgotten the records that a repair cut out, if any.
func (p *Partition) forgetLost(ctx context.Context) error {
	if p.Config().claims() {
		return p.opts.Audits.await(ctx, p.env.Spec.Name)
	}
	if !p.hasLost.Load() || !p.show().leading || p.env.Router.Rules() < shard.Rules2 {
		return nil
	}
	release, err := acquire(ctx, p.forgetting)
	if err != nil {
		return err
	}
	defer release()
	now := p.env.Self.Now()
	p.mu.Lock()
	lost, reused := p.lost, p.forgotOnRequest(now)
	p.mu.Unlock()
	if len(lost) == 0 {
		return nil
	}
	// A long log may take longer than any one caller waits. Closing the partition ends the work.
	ctx = context.WithoutCancel(ctx)
	v := p.show()
	forget := func(cmd *forgetCommand) error {
		cmd.Term = uint64(v.term)
		_, err := forgetEntry.Call(ctx, p.env.Router, p.env.Spec.ID, cmd)
		return err
	}
	forgotten := 0
	if v.Config != nil && v.Config.dedups() {
		search := lossSearch{p: p, view: v, hasher: v.Config.idHasher(), reused: reused}
		err := search.run(lost, func(ids []byte) error {
			forgotten += len(ids) / idstore.FingerprintBytes
			return forget(&forgetCommand{IDs: ids})
		})
		if err != nil {
			return fmt.Errorf("forget the IDs of the records that a repair cut out of %s: %w", p, err)
		}
	}
	if err := forget(&forgetCommand{Lost: lost}); err != nil {
		return err
	}
	p.env.Log.Info("the records that a repair cut out can be sent again", "partition", p.String(), "ids_forgotten", forgotten)
	return nil
}

// lossSearch finds the IDs of lost records, on a leader that takes no appends meanwhile.
type lossSearch struct {
	p       *Partition
	view    view
	hasher  idHasher
	reused  bool // a neighbour's ID may have been forgotten on request, and committed again
	aborted txnindex.Filter
	prints  idstore.Prints
}

// period is the commit times from one to another, both included.
type period struct{ from, to shard.Time }

// run passes the IDs to forget, some at a time.
func (s *lossSearch) run(lost []Span, forget func(ids []byte) error) error {
	aborted, err := s.p.log.Aborted(s.view.Ends.Start, s.view.Ends.High)
	if err != nil {
		return err
	}
	s.aborted.Reset(aborted)
	var periods []period
	for _, span := range lost {
		from, fromErr := s.committedBefore(span.From)
		to, toErr := s.committedAfter(span.To)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		if from > to || s.reused { // The neighbour's ID has been used again.
			from = 0
		}
		periods = append(periods, period{from, to})
	}

	count := uint64(0)
	if err := s.eachSuspect(periods, func(idstore.Fingerprint) { count++ }); err != nil {
		return err
	}
	passes := (count + suspectsMax - 1) / suspectsMax
	for pass := range passes {
		ids, err := s.unexplained(periods, func(id idstore.Fingerprint) bool { return id.Lo%passes == pass })
		if err != nil {
			return err
		}
		for some := range slices.Chunk(ids, forgetIDsMax*idstore.FingerprintBytes) {
			if err := forget(some); err != nil {
				return err
			}
		}
	}
	return nil
}

// eachSuspect visits the IDs that are locked, and those that were committed in the periods.
// The locked come first, so a transaction that commits meanwhile is not missed.
func (s *lossSearch) eachSuspect(periods []period, visit func(idstore.Fingerprint)) error {
	s.p.mu.Lock()
	for id := range s.p.locks {
		visit(id)
	}
	s.p.mu.Unlock()
	for _, during := range periods {
		if err := s.p.ids.Committed(during.from, during.to, visit); err != nil {
			return err
		}
	}
	return nil
}

// unexplained returns the chosen suspects that no surviving record has, in order.
func (s *lossSearch) unexplained(periods []period, chosen func(idstore.Fingerprint) bool) (ids []byte, err error) {
	suspects := map[idstore.Fingerprint]struct{}{}
	err = s.eachSuspect(periods, func(id idstore.Fingerprint) {
		if chosen(id) {
			suspects[id] = struct{}{}
		}
	})
	if err != nil {
		return nil, err
	}
	err = s.p.log.Scan(s.view.Ends.Start, s.view.Ends.High, func(b batch.Batch) error {
		prints, err := s.idsOf(b)
		for id := range slices.Chunk(prints.Data, idstore.FingerprintBytes) {
			delete(suspects, idstore.ReadFingerprint(id))
		}
		return err
	})
	for _, id := range slices.SortedFunc(maps.Keys(suspects), idstore.Fingerprint.Compare) {
		ids = id.Append(ids)
	}
	return ids, err
}

// idsOf returns the IDs of a batch, unless it was aborted. They are valid until the next call.
func (s *lossSearch) idsOf(b batch.Batch) (idstore.Prints, error) {
	s.prints = s.hasher.events.Prints(s.prints.Data)
	if b.Control() || s.aborted.Aborted(b) {
		return s.prints, nil
	}
	err := s.view.Config.eachID(b, func(id []byte, tombstone bool) { s.hasher.add(&s.prints, id, tombstone) })
	return s.prints, err
}

// eachID visits the IDs of a stored batch's records.
func (c *Config) eachID(b batch.Batch, visit func(id []byte, tombstone bool)) error {
	var f idFinder
	defer f.release()
	source := c.idSource()
	return eachRecord(b, func(r *batch.Record) error {
		id := source.Of(r)
		if source.Parts != nil {
			id, _ = f.inBatch(c, "", r) // A record that would be refused has no ID to forget.
		}
		if len(id) > 0 {
			visit(id, r.Value == nil)
		}
		return nil
	})
}

// firstCommit returns the earliest commit time of a batch's IDs, or never if none is remembered.
func (s *lossSearch) firstCommit(b batch.Batch) (shard.Time, error) {
	first := never
	prints, err := s.idsOf(b)
	for i := 0; err == nil && i < prints.Len(); i++ {
		var at shard.Time
		at, err = s.p.ids.CommitTime(prints, i)
		first = idstore.Earlier(first, at)
	}
	return first, err
}

// committedBefore returns a time no later than the commit of any ID at or past offset.
func (s *lossSearch) committedBefore(offset int64) (shard.Time, error) {
	start, back := s.view.Ends.Start, int64(lookBackOffsets)
	if s.view.Config.Settings.Compact || offset-back < start && start > 0 {
		back = 1 // Each step back could take in the IDs of records that were rightly removed.
	}
	for ; offset > start; back *= 2 {
		first, open := never, map[int64]shard.Time{}
		err := s.p.log.Scan(max(start, offset-back), offset, func(b batch.Batch) error {
			at, err := s.firstCommit(b)
			switch id := b.ProducerID(); {
			case b.Control():
				first = idstore.Earlier(first, open[id])
			case b.Transactional(): // It counts only if it also ended before the offset.
				open[id] = idstore.Earlier(open[id], at)
			default:
				first = min(first, at)
			}
			return err
		})
		if err != nil || first != never {
			return first, err
		}
		if offset-back <= start {
			break
		}
	}
	return 0, nil
}

// committedAfter returns a time no earlier than the commit of any ID below offset.
func (s *lossSearch) committedAfter(offset int64) (shard.Time, error) {
	last := never
	// A transaction's IDs are committed at its marker, so the time must come from past
	// the first marker of each producer, unless that producer began after the offset.
	accounted := map[int64]bool{}
	err := s.p.log.Scan(max(offset, s.view.Ends.Start), s.view.Ends.High, func(b batch.Batch) (err error) {
		switch id := b.ProducerID(); {
		case b.Control() && !accounted[id]:
			accounted[id], last = true, never
		case b.Transactional() && b.BaseSequence() == 0:
			accounted[id] = true
		}
		if last == never {
			last, err = s.firstCommit(b)
		}
		return err
	})
	return last, err
}
