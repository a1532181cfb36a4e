package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// planAttempts is how often a retention pass starts again when a hold overtakes it.
const planAttempts = 5

var errVoidPlan = fault.New(fault.Busy, "a cursor or the topic's settings changed while retention was worked out; try again")

// trimCommand advances the log start.
type trimCommand struct {
	Start   int64 `cbor:"1,keyasint"`
	Deleted int64 `cbor:"2,keyasint"`
	// Basis is the state's when retention worked the trim out, and zero for a truncation.
	Basis        uint64 `cbor:"3,keyasint,omitempty"`
	EvictedBytes int64  `cbor:"4,keyasint,omitempty"`
}

// voidPlans follows a change that the leader's plans cannot have allowed for.
func (p *Partition) voidPlans() {
	p.state.Basis++
	p.quotaRoom.Store(0)
}

func (p *Partition) applyTrim(e *shard.Entry, cmd *trimCommand) (any, error) {
	ends := &p.state.Ends
	switch {
	case cmd.Basis != 0 && cmd.Basis != p.state.Basis:
		return errVoidPlan, nil
	case cmd.Start > ends.Next:
		return p.errPastEnd(cmd.Start, *ends), nil
	case cmd.Start > ends.Start:
		ends.Start, ends.Deleted = cmd.Start, max(ends.Deleted, cmd.Deleted)
		p.counted.EvictedBytes += cmd.EvictedBytes
		p.settle()
		p.trimQueues(e.Wall)
	}
	return new(*ends), nil
}

func (p *Partition) errPastEnd(offset int64, ends Ends) error {
	return fault.New(fault.OffsetOutOfRange, "%s cannot be truncated at offset %d: it ends at %d", p, offset, ends.High)
}

// Maintain does what time alone makes due: retention, the expiry of IDs and producers, and
// freeing their disk. Call it now and then on each replica. A Survey says when there is no need,
// so it must know of everything that is done here.
func (p *Partition) Maintain(ctx context.Context) error {
	v := p.show()
	if v.Config == nil || v.closed {
		return nil
	}
	if !v.leading {
		return p.freeDisk(ctx)
	}
	if p.opts.Audits.pending(p.env.Spec.Name) != nil { // It needs the records that retention deletes.
		return nil
	}
	if err := p.forgetLost(ctx); err != nil { // So does this.
		return err
	}
	var err error
	expiry, changed := p.nextProducerExpiry(ctx)
	if cutoff := p.idCutoff(v.Config); cutoff != 0 || changed || p.expiryDue(v.Config) {
		_, err = tickEntry.Call(ctx, p.env.Router, p.env.Spec.ID, &tickCommand{ProducerExpiry: expiry, IDCutoff: cutoff})
	}
	if err == nil && v.Config.retains() {
		_, err = p.retain(ctx, false)
	}
	return errors.Join(err, p.freeDisk(ctx))
}

func (p *Partition) expiryDue(c *Config) bool {
	now := p.env.Self.Now()
	if mark, ok := idMark(c, now); ok && p.ids.Due(mark) {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.producersDue(now)
}

// nextProducerExpiry returns the expiry for the next tick. It changes only while there are producers to expire.
func (p *Partition) nextProducerExpiry(ctx context.Context) (expiry time.Duration, changed bool) {
	p.mu.Lock()
	current, idle := p.producerExpiry(), p.producers.len() == 0
	p.mu.Unlock()
	if idle || p.opts.ProducerExpiry == nil {
		return current, false
	}
	expiry = p.opts.ProducerExpiry(ctx, current)
	return expiry, expiry != current
}

// idCutoff returns the time up to which downtime has expired IDs, or zero if it has expired none.
func (p *Partition) idCutoff(c *Config) shard.Time {
	now := p.env.Self.Now()
	mark, ok := idMark(c, now)
	if !ok || p.opts.Ages == nil || p.env.Router.Rules() < shard.Rules2 {
		return 0
	}
	if cutoff := p.opts.Ages.Cutoff(now, time.Duration(now-mark)); cutoff > mark && p.ids.Holds(cutoff) {
		return cutoff
	}
	return 0
}

// freeDisk runs the checkpoint that dropped files wait for, if any do.
func (p *Partition) freeDisk(ctx context.Context) error {
	if _, err := p.log.DropBefore(p.Ends().Start); err != nil { // A full disk may have put this off.
		return err
	}
	if !p.log.NeedsCheckpoint() && p.ids.Stats().GarbageBytes == 0 {
		return nil
	}
	return p.opts.Checkpoint(ctx, p.env.Spec.ID)
}

// retains reports whether a retention pass can have anything to do.
func (c *Config) retains() bool {
	s := &c.Settings
	return !c.mirrored() && s.Delete && (s.RetentionMs >= 0 || s.RetentionBytes >= 0 || s.RetentionCursors == settings.CursorsConsume) || c.hasQuota()
}

// Retain answers the Retain message.
func (p *Partition) Retain(ctx context.Context, req *RetainRequest) (*TrimReply, error) {
	reply, err := p.retain(ctx, req.DryRun)
	return p.finishTrim(ctx, reply, err, req.DryRun)
}

// Truncate answers the Truncate message.
func (p *Partition) Truncate(ctx context.Context, req *TruncateRequest) (*TrimReply, error) {
	v := p.show()
	before := req.Before
	if before == -1 {
		before = v.Ends.High
	}
	switch {
	case v.Config == nil:
		return nil, p.errUnconfigured()
	case v.Config.mirrored():
		return nil, p.checkWritable(v.Config)
	case !v.Config.Settings.Delete:
		return nil, fault.New(fault.PolicyViolation, "topic %q cannot be truncated, since its cleanup.policy lacks delete", p.env.Spec.Name)
	case before < 0 || before > v.Ends.Next:
		return nil, p.errPastEnd(before, v.Ends)
	}
	reply, err := p.trim(ctx, &v, trimCommand{Start: before}, req.DryRun)
	return p.finishTrim(ctx, reply, err, req.DryRun)
}

func (p *Partition) finishTrim(ctx context.Context, reply *TrimReply, err error, dryRun bool) (*TrimReply, error) {
	if err == nil && !dryRun {
		err = p.freeDisk(ctx)
	}
	if err != nil {
		return nil, err
	}
	reply.FirstTime = p.firstTime(reply.Start)
	return reply, nil
}

// firstTime returns the time of the first record from an offset on. It only adds to a
// report, so damage there is left for a reader to meet.
func (p *Partition) firstTime(from int64) time.Time {
	found, ok, err := p.log.SeekTime(beforeAll, from, p.Ends().High)
	if err != nil || !ok {
		return time.Time{}
	}
	return found.Time.Std()
}

// trim advances the log start as cmd says, filling in its Deleted.
func (p *Partition) trim(ctx context.Context, v *view, cmd trimCommand, dryRun bool) (*TrimReply, error) {
	reply := &TrimReply{From: v.Ends.Start, Start: max(v.Ends.Start, cmd.Start)}
	if reply.Start == reply.From {
		return reply, nil
	}
	for _, s := range p.log.Segments() {
		if s.End <= cmd.Start && s.Bytes > 0 {
			reply.Segments, reply.Bytes = reply.Segments+1, reply.Bytes+s.Bytes
		}
	}
	if dryRun {
		return reply, nil
	}
	switch last, err := p.skipBack(ctx, v, cmd.Start, 1, true); {
	case errors.Is(err, fault.Damaged), p.Ends().Start != v.Ends.Start:
		// Damaged data must still be deletable, and what another trim took meanwhile looked like a gap.
		cmd.Deleted = min(cmd.Start, v.DataEnd)
	case err != nil:
		return nil, err
	case last.Skipped > 0:
		cmd.Deleted = last.Offset + 1
	}
	ends, err := trimEntry.Call(ctx, p.env.Router, p.env.Spec.ID, &cmd)
	if err != nil {
		return nil, err
	}
	reply.Start = ends.Start
	return reply, nil
}

// retain runs a retention pass, once any other has ended.
func (p *Partition) retain(ctx context.Context, dryRun bool) (reply *TrimReply, err error) {
	select {
	case p.retaining <- struct{}{}:
		defer func() { <-p.retaining }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for range planAttempts {
		// The view comes first: its basis must be no newer than the positions.
		v := p.show()
		if reply, err = p.retainOnce(ctx, &v, dryRun); !errors.Is(err, fault.Busy) {
			break
		}
	}
	return reply, err
}

func (p *Partition) retainOnce(ctx context.Context, v *view, dryRun bool) (*TrimReply, error) {
	c := v.Config
	if c == nil {
		return nil, p.errUnconfigured()
	}
	if c.mirrored() { // Only the source's start moves this one.
		return &TrimReply{From: v.Ends.Start, Start: v.Ends.Start, HeldBy: fmt.Sprintf("mirror %q", c.Mirror.Name)}, nil
	}
	if !c.retains() {
		return p.trim(ctx, v, trimCommand{}, dryRun)
	}
	segments := slices.DeleteFunc(p.log.Segments(), func(s segment.Info) bool { return s.End <= v.Ends.Start })
	all := segments
	segments = p.pastLimits(segments, &c.Settings)
	cmd := trimCommand{Basis: v.Basis, Start: wholeBelow(segments, v.Ends.Stable)}
	heldBy := ""
	if cmd.Start < wholeBelow(segments, v.Ends.High) {
		heldBy = "an open transaction"
	}
	if !c.waitsForCursors() {
		reply, err := p.trim(ctx, v, cmd, dryRun)
		if err == nil {
			reply.HeldBy = heldBy
		}
		return reply, err
	}

	held, err := p.measureHeld(ctx, v)
	if err != nil {
		return nil, err
	}
	byLimits, consume := cmd.Start, c.Settings.RetentionCursors == settings.CursorsConsume
	if cmd.Start = wholeBelow(segments, held.from); consume && len(held.cursors) > 0 {
		// Some clients start afresh from a position below the log start, so pass the
		// slowest one, over what needs no acknowledgement, only to free a segment.
		cmd.Start = max(min(held.from, held.cursors[0].Offset), wholeBelow(all, held.from))
	}
	if cmd.Start < byLimits || consume && held.from < v.Ends.Stable {
		heldBy = held.holder()
	}
	evicted, err := p.planEviction(v, held, &cmd)
	if err != nil {
		return nil, err
	}
	reply, err := p.trim(ctx, v, cmd, dryRun)
	if err != nil {
		return nil, err
	}
	reply.HeldBy, reply.Evicted = heldBy, evicted
	if dryRun {
		return reply, nil
	}
	for _, cursor := range evicted {
		p.env.Log.Warn("the backlog quota deleted unacknowledged records", "partition", p.String(),
			"cursor", cursor.Name, "position", cursor.Offset, "start", reply.Start)
	}
	return reply, p.enforceQuota(ctx, v, held)
}

// pastLimits returns the oldest segments that retention.ms and retention.bytes would delete.
func (p *Partition) pastLimits(segments []segment.Info, s *settings.Topic) []segment.Info {
	var size int64
	for _, info := range segments {
		size += info.Bytes
	}
	for i, info := range segments {
		size -= info.Bytes
		tooOld := s.RetentionMs >= 0 && p.ageMs(info) > s.RetentionMs
		if !tooOld && (s.RetentionBytes < 0 || size < s.RetentionBytes) {
			return segments[:i]
		}
	}
	return segments
}

// ageMs returns the age of a segment's newest record.
func (p *Partition) ageMs(info segment.Info) int64 {
	const perMs = int64(time.Millisecond)
	newest := info.MaxTimestamp
	if newest == -1 { // Its records have no times.
		newest = info.LastAppend / perMs
	}
	if p.opts.Ages == nil {
		return p.opts.now().UnixMilli() - newest
	}
	stamped := min(max(newest, math.MinInt64/perMs), math.MaxInt64/perMs) * perMs
	return p.opts.Ages.Age(stamped, info.LastAppend).Milliseconds()
}

// wholeBelow returns the end of the last segment that lies wholly below limit, or zero.
func wholeBelow(segments []segment.Info, limit int64) (end int64) {
	for _, info := range segments {
		if info.End <= limit {
			end = info.End
		}
	}
	return end
}

// held is what cursors hold back.
type held struct {
	cursors []Position // those that count, the slowest first
	from    int64      // the first data record that one of them has not acknowledged
	bytes   int64      // from there on; zero with no cursor
}

func (h *held) holder() string {
	if len(h.cursors) == 0 {
		return "retention.cursors, since there is no cursor yet"
	}
	return fmt.Sprintf("%s %q", kindOfHolder(h.cursors[0].Queue != 0), h.cursors[0].Name)
}
