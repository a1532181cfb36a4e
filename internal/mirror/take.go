package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/shard"
)

// noteGap spaces out the entries that hold no records.
const noteGap = time.Second

// tombstoneLifeMin stands in for a delete.retention.ms that is too short for any reader to rely on. Tests lower it.
var tombstoneLifeMin = 10 * time.Minute

// errLookAgain sends a part back to the session, with nothing to report.
var errLookAgain = errors.New("the partition must be placed again")

// An arrival is what the partitions of one reply share.
type arrival struct {
	asked time.Time
	dials int
	hold  *hold
}

// take proposes what the source has sent for a part. After an error the part must be placed again.
func (f *fetcher) take(ctx context.Context, p *part, reply *kmsg.FetchResponseTopicPartition, a *arrival) error {
	at := &p.at
	if err := at.check(p.Index, reply, a.dials); err != nil {
		return err
	}
	s, failure := cut(reply, at.next, at.Epoch, at.anchor)
	life, compacted := tombstoneLife(&p.machine.Config().Settings)
	switch ends := p.machine.Ends(); {
	case s.diverged:
		return stopf("the source has been truncated and written to again: its partition %d has other records than the copy before offset %d", p.Index, at.next)
	case compacted && s.holes && ends.High > ends.Start && a.asked.Sub(time.UnixMilli(at.current)) > life:
		return stopf("the source may have deleted tombstones that were not yet copied: it has compacted partition %d past offset %d, "+
			"and the copy has been behind for longer than delete.retention.ms", p.Index, at.next)
	case s.seen:
		at.anchor = nil
	}
	if failure == nil { // A source answers for an offset below its start only if no record lay between.
		s.next = max(s.next, reply.LogStartOffset)
	}
	stable := reply.LastStableOffset
	if stable < 0 {
		stable = reply.HighWatermark
	}
	at.reach(s.next, stable, a.asked)
	idle := f.heard(p, reply.LogStartOffset, stable, failure == nil)

	news := reply.HighWatermark > at.SourceEnd || min(reply.LogStartOffset, s.next) > p.machine.Ends().Start ||
		compacted && at.current-at.CurrentMs > life.Milliseconds()/10
	if s.next > at.next || !at.Begun || news && idle && time.Since(at.noted) >= noteGap {
		f.propose(ctx, p, &partition.Copy{From: at.next, To: s.next, Begin: !at.Begun, Batches: s.batches,
			Start: max(reply.LogStartOffset, 0), Epoch: s.epoch, SourceEnd: reply.HighWatermark, CurrentMs: at.current}, a.hold.split(len(s.batches)))
	}
	if failure != nil {
		return fmt.Errorf("partition %d: %w", p.Index, failure)
	}
	return nil
}

// check returns why a reply cannot continue the copy, if it cannot.
func (at *position) check(index int32, reply *kmsg.FetchResponseTopicPartition, dials int) error {
	switch err, lost := kerr.ErrorForCode(reply.ErrorCode), reply.DivergingEpoch.EndOffset; {
	case errors.Is(err, kerr.OffsetOutOfRange):
		at.doubted, at.refusedAt = true, at.offset()
		return errLookAgain
	case err != nil:
		return source.Explain(err)
	case lost >= 0 && lost < at.next:
		return stopf("the source has been truncated: its partition %d has lost what it had from offset %d on, and the copy has got to %d", index, lost, at.next)
	case lost >= 0, reply.HighWatermark < at.next:
		at.doubted, at.refusedAt = true, -1
		return errLookAgain
	case at.dials >= 0 && at.dials != dials && at.anchor == nil: // The broker may have restarted unnoticed.
		return errLookAgain
	}
	at.dials = dials
	return nil
}

// reach moves current on, for a copy that gets to next while the source had committed up to stable.
// One that never quite catches up thus still knows how old it is.
func (at *position) reach(next, stable int64, asked time.Time) {
	if at.aimMs != 0 && next >= at.aim {
		at.current, at.aimMs = max(at.current, at.aimMs), 0
	}
	if next >= stable {
		at.current, at.aimMs = asked.UnixMilli(), 0
	} else if at.aimMs == 0 {
		at.aim, at.aimMs = stable, asked.UnixMilli()
	}
}

// tombstoneLife returns how long a compacted source keeps a tombstone for its readers.
func tombstoneLife(s *settings.Topic) (life time.Duration, compacted bool) {
	return max(settings.Millis(s.DeleteRetentionMs), tombstoneLifeMin), s.Compact
}

// heard notes the source's answer for a part, and reports whether the part has nothing on its way.
func (s *session) heard(p *part, start, stable int64, good bool) (idle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.report.Start, p.report.Stable, p.report.Contact = start, stable, time.Now()
	if idle = p.storing == 0; good && idle && !p.failed && p.at.next >= stable {
		p.succeeded()
	}
	return idle
}

// succeeded ends a run of failures. The caller holds the session's lock.
func (p *part) succeeded() {
	p.report.Error = ""
	p.pause.Reset()
}

// propose does not wait for the stretch to be stored. If it is not, the partition refuses those that follow it.
func (f *fetcher) propose(ctx context.Context, p *part, stretch *partition.Copy, h hold) {
	at, bytes := &p.at, len(stretch.Batches)
	at.next, at.noted = stretch.To, time.Now()
	at.CopyState = partition.CopyState{Begun: true, Epoch: stretch.Epoch, SourceEnd: max(at.SourceEnd, stretch.SourceEnd), CurrentMs: stretch.CurrentMs}
	f.mu.Lock()
	p.storing, p.storingBytes = p.storing+1, p.storingBytes+bytes
	f.mu.Unlock()
	p.machine.Copy(ctx, stretch, shard.CompletionFunc(func(_ any, err error) {
		h.release()
		f.mu.Lock()
		defer f.mu.Unlock()
		p.storing, p.storingBytes = p.storing-1, p.storingBytes-bytes
		switch code := fault.CodeOf(err); {
		case err == nil && p.placed:
			p.succeeded()
		case err == nil || p.failed:
		case code == fault.NotLeader || code == fault.OffsetConflict || code == fault.WriterFenced:
			p.failed = true
		default:
			p.failed, p.report.Error = true, fmt.Sprintf("partition %d cannot store the copy: %v", p.Index, err)
		}
		signal(f.ready)
	}))
}
