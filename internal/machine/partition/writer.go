package partition

import (
	"context"
	"math"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// OwnerBytesMax is the longest name that an exclusive writer may give itself.
const OwnerBytesMax = 256

// writer is the exclusive writer. Token is zero while there is none.
type writer struct {
	Token   uint64        `cbor:"1,keyasint,omitempty"`
	Owner   string        `cbor:"2,keyasint,omitempty"`
	Lease   time.Duration `cbor:"3,keyasint,omitempty"`
	Process Process       `cbor:"4,keyasint,omitzero"`
	Until   shard.Time    `cbor:"5,keyasint,omitempty"`
}

func (w *writer) fences(now shard.Time) bool { return w.Token != 0 && now < w.Until }

func (w *writer) renew(now shard.Time) {
	if w.Until = now.Add(w.Lease); w.Lease == 0 || w.Until < now {
		w.Until = math.MaxInt64
	}
}

// checkWriter refuses a write with token, which is zero for an ordinary writer.
func (p *Partition) checkWriter(token uint64, now shard.Time) error {
	switch w := &p.state.Writer; {
	case token != 0 && token != w.Token:
		return fault.New(fault.WriterFenced, "this writer no longer holds %s: it was released or taken over, or its lease ran out and another wrote", p)
	case token == 0 && w.fences(now):
		return fault.New(fault.WriterFenced, "%s has an exclusive writer, %q, until that is released or taken over", p, w.Owner)
	}
	return nil
}

// wroteAs follows a write that checkWriter allowed. Another's write ends a lapsed writer.
func (p *Partition) wroteAs(token uint64, now shard.Time) {
	if token == 0 {
		p.state.Writer = writer{}
		return
	}
	p.state.Writer.renew(now)
}

func (p *Partition) applyAcquire(e *shard.Entry, req *WriterRequest) (any, error) {
	if req.Token == 0 || req.Lease < 0 || len(req.Owner) > OwnerBytesMax {
		return fault.New(fault.InvalidRequest, "a writer needs a token, a lease that is not negative, and a name of at most %d bytes", OwnerBytesMax), nil
	}
	if refusal := p.checkWritable(p.state.Config); refusal != nil {
		return refusal, nil
	}
	current := &p.state.Writer
	if !req.TakeOver && req.Token != current.Token && !req.Process.succeeds(current.Process) {
		if refusal := p.checkWriter(0, e.Clock); refusal != nil {
			return refusal, nil
		}
	}
	*current = writer{Token: req.Token, Owner: req.Owner, Lease: req.Lease, Process: req.Process}
	current.renew(e.Clock)
	return new(p.state.Ends), nil
}

func (p *Partition) applyRenew(e *shard.Entry, req *WriterToken) (any, error) {
	if req.Token == 0 {
		return fault.New(fault.InvalidRequest, "zero is not a writer's token"), nil
	}
	if refusal := p.checkWriter(req.Token, e.Clock); refusal != nil {
		return refusal, nil
	}
	p.state.Writer.renew(e.Clock)
	return none, nil
}

func (p *Partition) applyRelease(_ *shard.Entry, req *WriterToken) (any, error) {
	if req.Token == p.state.Writer.Token {
		p.state.Writer = writer{}
	}
	p.orphan.CompareAndSwap(req.Token, 0)
	return none, nil
}

// succeeds reports whether pr is a later run of the node that old ran on.
func (pr Process) succeeds(old Process) bool {
	return pr.Run != 0 && old.Run != 0 && pr.Node == old.Node && pr.Run != old.Run
}

// releaseOrphan ends a writer that died with this node's previous run. It goes ahead of
// the caller's own proposal, so the first append after a restart is not fenced.
func (p *Partition) releaseOrphan(ctx context.Context) {
	token := p.orphan.Load()
	if token == 0 {
		return
	}
	if data, err := shard.Marshal(&WriterToken{Token: token}); err == nil {
		// A failure here fails the proposal that follows too.
		p.env.Self.Propose(ctx, ReleaseWriter.Code(), data, nil, shard.CompletionFunc(func(any, error) {}))
	}
}
