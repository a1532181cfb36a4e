package partition

import (
	"cmp"
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// Produce checks one Kafka batch on the caller's goroutine, and proposes it. The caller then
// calls the driver's Dispatch or Commit. done gets an *AppendReply or an error, perhaps
// before Produce returns. data may be changed in place, and is free again on return.
// The appends of one goroutine are applied in order.
func (p *Partition) Produce(ctx context.Context, data []byte, done shard.Completion) {
	p.ProduceAt(ctx, data, Oldest, done)
}

// ProduceAt is Produce for a caller that sends a batch before the last one has been answered.
func (p *Partition) ProduceAt(ctx context.Context, data []byte, place Place, done shard.Completion) {
	s := getScratch()
	defer s.release()
	var cmd appendCommand
	c, err := p.admit(ctx, len(data))
	if err == nil {
		if err = p.prepareBatch(c, data, &cmd, s); err != nil {
			p.queued(len(data))
		}
	}
	if err != nil {
		done.Complete(nil, err)
		return
	}
	cmd.flags |= p.placeFlags(cmd.batches, place)
	p.propose(ctx, c, &cmd, s, len(data), done)
}

// admit does what a leader owes before it proposes an append, and returns the settings to check it by.
func (p *Partition) admit(ctx context.Context, bytes int) (*Config, error) {
	if c := p.config.Load(); c == nil {
		return nil, p.errUnconfigured()
	} else if err := p.checkWritable(c); err != nil {
		return nil, err
	}
	return p.admitBytes(ctx, bytes)
}

// admitBytes is admit for a partition that has its settings, without the check that a mirror's copy would fail.
func (p *Partition) admitBytes(ctx context.Context, bytes int) (*Config, error) {
	c := p.config.Load()
	if err := p.forgetLost(ctx); err != nil {
		return nil, err
	}
	var err error
	if p.opts.Disk != nil {
		err = p.opts.Disk.Admit(bytes)
	}
	if own := err; p.opts.PeerRoom != nil {
		if err = p.opts.PeerRoom(p.env.Spec.ID, own); err != nil && own == nil {
			p.queued(bytes)
		}
	}
	if err != nil {
		return nil, err
	}
	p.releaseOrphan(ctx)
	if c.hasQuota() {
		p.spendQuota(ctx, c, bytes)
	}
	return c, nil
}

// queued follows a successful admit.
func (p *Partition) queued(bytes int) {
	if p.opts.Disk != nil {
		p.opts.Disk.Queued(bytes)
	}
}

func (p *Partition) prepareBatch(c *Config, data []byte, cmd *appendCommand, s *scratch) error {
	topic := p.env.Spec.Name
	if err := c.checkSize(topic, "the batch", len(data)); err != nil {
		return err
	}
	var visit func(*batch.Record) error
	if c.dedups() {
		s.collector.reset(c, &p.env.Spec, false)
		visit = s.visit
	}
	now := p.opts.now().UnixMilli()
	sum, err := batch.ValidateUpTo(data, c.inflatedBytesMax(), visit)
	if fault.CodeOf(err) == fault.InvalidRecord || err == nil && c.mayHaveBadRecords(batch.Batch(data).Codec(), &sum, now) {
		err = cmp.Or(p.findBadRecords(c, data, now, s), err)
	}
	if err != nil {
		return err
	}
	if codec, named := c.codec(); named && codec != batch.Batch(data).Codec() {
		if s.body, err = batch.Recompress(s.body, data, codec); err != nil {
			return err
		}
		data = s.body
		if err := c.checkSize(topic, "with the topic's compression.type, the batch", len(data)); err != nil {
			return err
		}
	}
	*cmd = appendCommand{version: c.Version, count: sum.Count, batches: data}
	if c.dedups() {
		cmd.ids = s.collector.list()
	}
	return nil
}

// propose proposes an append, at once or after its claims, and ends the admission of its bytes.
func (p *Partition) propose(ctx context.Context, c *Config, cmd *appendCommand, s *scratch, admitted int, done shard.Completion) {
	if l := p.leader.Load(); l != nil && (c.claims() || l.Busy()) {
		p.enqueue(ctx, l, c, cmd, s, admitted, done)
		return
	}
	defer p.queued(admitted)
	p.proposeNow(ctx, cmd, s, done)
}

func (p *Partition) proposeNow(ctx context.Context, cmd *appendCommand, s *scratch, done shard.Completion) {
	s.head = cmd.appendHead(s.head)
	p.env.Self.Propose(ctx, appendEntry.Code(), s.head, cmd.batches, done)
}
