package partition

import (
	"context"
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Copy is a stretch of a source's log.
type Copy struct {
	// From and To bound its offsets. It is refused unless the last one ended at From.
	From, To int64
	// Begin, for a partition that has no copy yet, starts the log at From.
	Begin bool
	// Batches hold its committed records, as batch.Adopt leaves them. There may be none.
	Batches []byte
	// Start is the source's log start. The partition follows it as far as it has stored.
	Start int64
	// These are as in CopyState, once the stretch is stored.
	Epoch     int32
	SourceEnd int64
	CurrentMs int64
}

// copyCommand is a Copy that has passed the checks that need no state.
type copyCommand struct {
	Copy
	deleted int64  // as in Ends, once the log starts at Start
	version uint64 // of the Config that its IDs were found by
	count   int32  // of records
	// A claimed copy has a grant in place of its IDs.
	prints idstore.Prints
	grant  *claim.Grant
}

const (
	copyBegins = 1 << iota
	copyClaimed
)

func (c *copyCommand) appendHead(dst []byte) []byte {
	var flags int64
	if c.Begin {
		flags |= copyBegins
	}
	if c.grant != nil {
		flags |= copyClaimed
	}
	dst = codec.AppendInts(dst, wireVersion, flags, c.From, c.To, c.Start, int64(c.Epoch), c.SourceEnd, c.CurrentMs, c.deleted, int64(c.version), int64(c.count))
	if c.grant != nil {
		return c.grant.AppendTo(dst)
	}
	return c.prints.AppendTo(dst)
}

// AppendCompact implements shard.Compact.
func (c *copyCommand) AppendCompact(dst []byte) []byte {
	return append(c.appendHead(dst), c.Batches...)
}

// DecodeCompact implements shard.Compact.
func (c *copyCommand) DecodeCompact(data []byte) (err error) {
	d := newDecoder(data)
	flags := d.Int()
	*c = copyCommand{
		Copy:    Copy{Begin: flags&copyBegins != 0, From: d.Int(), To: d.Int(), Start: d.Int(), Epoch: int32(d.Int()), SourceEnd: d.Int(), CurrentMs: d.Int()},
		deleted: d.Int(), version: uint64(d.Int()), count: int32(d.Int()),
	}
	if flags&copyClaimed != 0 {
		c.grant = claim.ReadGrant(&d, c.count)
		c.Batches = d.Data
	} else if c.prints, c.Batches, err = idstore.ReadPrints(d.Data); err != nil {
		return err
	}
	if d.Err() != nil {
		return d.Err()
	}
	if count, err := c.check(); err != nil || count != c.count || c.Start > c.To {
		return codec.ErrMalformed
	}
	return nil
}

// check returns the number of records, if the batches are fit to store.
func (c *Copy) check() (records int32, err error) {
	next, size, count := c.From, 0, int64(0)
	for b := range batch.All(c.Batches) {
		if batch.CheckHeader(b) != nil || b.BaseOffset() < next || b.Count() < 1 || b.Count()-1 > b.LastOffsetDelta() ||
			b.NextOffset() <= b.BaseOffset() || b.Control() || b.Transactional() || b.ProducerID() >= 0 {
			return 0, fault.New(fault.InvalidRecord, "the copied batch at offset %d is out of order, is empty, or names a producer", b.BaseOffset())
		}
		next, size, count = b.NextOffset(), size+len(b), count+int64(b.Count())
	}
	if c.From < 0 || next > c.To || size != len(c.Batches) || count != int64(int32(count)) {
		return 0, fault.New(fault.InvalidRecord, "the copied batches are not whole, or do not lie between offsets %d and %d", c.From, c.To)
	}
	return int32(count), nil
}

// Copy proposes a stretch of the source's log, on the leader. It works as Produce does, and the batches are
// free again on return. Neither their size nor their times are limited, since the source has accepted them.
func (p *Partition) Copy(ctx context.Context, stretch *Copy, done shard.Completion) {
	if err := p.proposeCopy(ctx, stretch, done); err != nil {
		done.Complete(nil, err)
	}
}

func (p *Partition) proposeCopy(ctx context.Context, stretch *Copy, done shard.Completion) (err error) {
	q := &queuedCopy{p: p, cmd: copyCommand{Copy: *stretch}, done: done}
	if err := p.checkCopying(p.config.Load()); err != nil {
		return err
	}
	if q.cmd.count, err = stretch.check(); err != nil {
		return err
	}
	if err := p.planStart(ctx, &q.cmd); err != nil {
		return err
	}
	c, err := p.admitBytes(ctx, len(stretch.Batches))
	if err != nil {
		return err
	}
	s := getScratch()
	defer s.release()
	ids, err := q.findIDs(c, &s.collector)
	if err != nil {
		p.queued(len(stretch.Batches))
		return err
	}
	if l := p.leader.Load(); l != nil && (c.claims() || l.Busy()) {
		q.cmd.Batches = slices.Clone(stretch.Batches)
		l.Enqueue(ctx, q, ids, len(stretch.Batches), q)
		return nil
	}
	defer p.queued(len(stretch.Batches))
	q.cmd.version, q.cmd.prints = c.Version, s.collector.ids.prints
	s.head = q.cmd.appendHead(s.head)
	p.env.Self.Propose(ctx, copyEntry.Code(), s.head, q.cmd.Batches, done)
	return nil
}

// planStart works out how far the log start can follow the source's, and which records that deletes.
func (p *Partition) planStart(ctx context.Context, cmd *copyCommand) error {
	v := p.show()
	if cmd.Start = min(cmd.Start, v.Ends.Next, cmd.To); cmd.Start <= v.Ends.Start {
		return nil
	}
	switch last, err := p.skipBack(ctx, &v, cmd.Start, 1, true); {
	case errors.Is(err, fault.Damaged), p.Ends().Start != v.Ends.Start: // As in trim.
		cmd.deleted = min(cmd.Start, v.DataEnd)
	case err != nil:
		return err
	case last.Skipped > 0:
		cmd.deleted = last.Offset + 1
	}
	return nil
}

// queuedCopy is a copy that may have to wait for its claims.
type queuedCopy struct {
	p    *Partition
	cmd  copyCommand
	done shard.Completion
}

// findIDs collects the records' IDs. A record that an append would refuse has none.
func (q *queuedCopy) findIDs(c *Config, k *collector) (*claim.IDs, error) {
	if k.reset(c, &q.p.env.Spec, false); !c.dedups() {
		return &claim.IDs{}, nil
	}
	err := eachRecord(q.cmd.Batches, func(r *batch.Record) error {
		id := k.source.Of(r)
		if k.source.Parts != nil {
			id, _ = k.finder.inBatch(c, "", r)
		}
		k.add(id, r.Key, r.Value == nil)
		return nil
	})
	if err != nil || !c.claims() {
		return &claim.IDs{}, err
	}
	return &claim.IDs{Homes: &c.Homes, Version: c.Version, Prints: k.ids.prints, Records: k.records, Home: k.homes, Routed: k.routed}, nil
}

// IDs implements claim.Append.
func (q *queuedCopy) IDs() (*claim.IDs, error) { return q.findIDs(q.p.config.Load(), new(collector)) }

// Propose implements claim.Append. Without a grant the version is zero, so Apply refuses it if it needs IDs.
func (q *queuedCopy) Propose(ctx context.Context, ids *claim.IDs, g *claim.Grant, done shard.Completion) {
	q.cmd.version, q.cmd.grant = ids.Version, g
	q.p.env.Self.Propose(ctx, copyEntry.Code(), q.cmd.appendHead(nil), q.cmd.Batches, done)
}

// Complete implements shard.Completion.
func (q *queuedCopy) Complete(reply any, err error) {
	q.p.queued(len(q.cmd.Batches))
	q.done.Complete(reply, err)
}
