package partition

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const (
	// AppendBytesMax and AppendRecordsMax bound one native append to one partition.
	AppendBytesMax   = 128 << 20
	AppendRecordsMax = 1 << 20
	// nativeBatchBytes is where a native append starts another batch. A reader loads a
	// whole batch for any record of it.
	nativeBatchBytes = 256 << 10
)

// Append is the Append message for a caller on the leader, without the wait. It works as
// Produce does, and req is free again on return.
func (p *Partition) Append(ctx context.Context, req *AppendRequest, done shard.Completion) {
	if err := p.appendRecords(ctx, req, done); err != nil {
		done.Complete(nil, err)
	}
}

func (p *Partition) appendAndWait(ctx context.Context, req *AppendRequest) (*AppendReply, error) {
	type outcome struct {
		reply any
		err   error
	}
	done := make(chan outcome, 1)
	p.Append(ctx, req, shard.CompletionFunc(func(reply any, err error) { done <- outcome{reply, err} }))
	p.opts.Commit()
	select {
	case o := <-done:
		if o.err != nil {
			return nil, o.err
		}
		return o.reply.(*AppendReply), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// appendRecords proposes req unless it returns an error.
func (p *Partition) appendRecords(ctx context.Context, req *AppendRequest, done shard.Completion) error {
	bytes := batch.HeaderSize // An estimate of what will be stored.
	for i := range req.Records {
		bytes += recordBytes(&req.Records[i])
	}
	switch {
	case len(req.Records) == 0:
		return fault.New(fault.InvalidRequest, "an append needs at least one record")
	case bytes > AppendBytesMax || len(req.Records) > AppendRecordsMax:
		return fault.New(fault.RequestTooLarge, "%d records of %d bytes are too many for one append; the limits are %d and %d",
			len(req.Records), bytes, AppendRecordsMax, AppendBytesMax)
	case req.Txn != nil && req.Txn.ProducerID < 0:
		return fault.New(fault.InvalidRequest, "a transaction needs a producer ID")
	}
	c, err := p.admit(ctx, bytes)
	if err != nil {
		return err
	}

	s := getScratch()
	defer s.release()
	cmd := appendCommand{flags: flagNative, version: c.Version, count: int32(len(req.Records)),
		expect: req.Expect, writer: req.Writer, session: req.Session}
	if req.HasExpect {
		cmd.flags |= flagExpect
	}
	nowMs := p.opts.now().UnixMilli()
	s.collector.reset(c, &p.env.Spec, true)
	records, checks := c.placeIDs(req.Records), c
	if req.KeepRepeats {
		cmd.flags, checks = cmd.flags|flagKeepRepeats, c.WithoutDedup()
	}
	for i := range records {
		r := &records[i]
		id, err := checks.checkRecord(&s.collector.finder, p.env.Spec.Name, p.env.Spec.Index, r, nowMs)
		if err != nil {
			p.queued(bytes)
			return inRecord(i, err)
		}
		if s.collector.add(id, r.Key, r.Value == nil); r.ID != "" {
			cmd.flags |= flagNamedIDs
		}
	}
	cmd.ids = s.collector.list()

	opts := c.buildOptions(nowMs)
	if req.Txn != nil {
		opts.Producer = &batch.Producer{ID: req.Txn.ProducerID, Epoch: req.Txn.Epoch, Sequence: -1, Transactional: true}
		cmd.txnNumber = req.Txn.Number
	}
	if c.Settings.AscendingTime {
		p.stamping.Lock()
		defer p.stamping.Unlock()
		p.stamped = later(p.stamped, later(batch.TimeOf(opts.Now), p.show().Newest))
		opts.Now = p.stamped.Std()
	}
	s.body = c.build(slices.Grow(s.body, bytes+bytes/8), records, opts)
	cmd.batches = s.body
	p.propose(ctx, c, &cmd, s, bytes, done)
	return nil
}

func later(a, b batch.Time) batch.Time {
	if a.Before(b) {
		return b
	}
	return a
}

func (c *Config) buildOptions(nowMs int64) batch.Options {
	codec, _ := c.codec()
	return batch.Options{Codec: codec, ID: c.idSource(), Now: time.UnixMilli(nowMs)}
}

// build appends records to dst as batches that each fit max.message.bytes.
func (c *Config) build(dst []byte, records []record.Record, opts batch.Options) []byte {
	limit := min(c.Settings.MaxMessageBytes, nativeBatchBytes)
	var b batch.Builder
	b.Reset(dst, opts)
	for i := range records {
		if b.Count() > 0 && b.Size()+batch.SizeOf(&records[i], opts.ID) > limit {
			b.Reset(b.Finish(), opts)
		}
		b.Add(&records[i])
	}
	return b.Finish()
}

// WithoutDedup returns the Config that checks an append with KeepRepeats.
func (c *Config) WithoutDedup() *Config {
	plain := *c
	plain.Settings.DedupWindowMs = 0
	return &plain
}

// CheckRecord returns the refusal, if any, that r would get from partition index whatever
// that holds. A caller that appends to several partitions checks every record first.
func (c *Config) CheckRecord(topic string, index int32, r *record.Record) error {
	nowMs := int64(0)
	if !r.Time.IsZero() {
		nowMs = time.Now().UnixMilli()
	}
	return c.CheckRecordAt(topic, index, r, nowMs)
}

// CheckRecordAt is CheckRecord with the system clock at nowMs.
func (c *Config) CheckRecordAt(topic string, index int32, r *record.Record, nowMs int64) error {
	var f idFinder
	defer f.release()
	_, err := c.checkRecord(&f, topic, index, c.placeID(r), nowMs)
	return err
}

// checkRecord also returns the ID that r is deduplicated by, which is read-only.
func (c *Config) checkRecord(f *idFinder, topic string, index int32, r *record.Record, nowMs int64) (id []byte, err error) {
	if r.Key == nil && c.Settings.Compact {
		return nil, errNoKey(topic)
	}
	if !r.Time.IsZero() {
		if err := c.checkTime(batch.TimeOf(r.Time), nowMs); err != nil {
			return nil, err
		}
	}
	if batch.HeaderSize+batch.SizeOf(r, c.idSource()) > min(c.Settings.MaxMessageBytes, batch.BytesMax) {
		// That is only an upper bound, so see what the record really takes.
		alone := batch.Build(nil, []record.Record{*r}, c.buildOptions(nowMs))
		if err := c.checkSize(topic, "it", len(alone)); err != nil {
			return nil, err
		}
	}
	if id, err = f.inRecord(c, topic, r); err != nil || len(id) == 0 {
		return nil, err
	}
	return id, c.checkRoute(topic, index, r.Key, id, true)
}
