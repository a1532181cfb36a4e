package partition

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// The messages that look up and forget the IDs that one partition remembers. Each is safe to send again.
var (
	// Recall says what the partition knows of some IDs, once the claims on them are settled.
	Recall = shard.DefineQuery[RecallRequest, RecallReply](&requests, 0x0266, "partition.Recall", (*Partition).recall).Since(shard.Rules2)
	// ForgetIDs forgets IDs that Recall has found, unless they have been committed again since.
	ForgetIDs = shard.DefineCommand[ForgetRequest, shard.None](&commands, 0x0267, "partition.ForgetIDs", (*Partition).applyForgetIDs).Since(shard.Rules2)
)

// IDList is idstore.Prints in a message.
type IDList struct {
	Generation idstore.Generation `cbor:"1,keyasint,omitempty"`
	Width      uint8              `cbor:"2,keyasint,omitempty"`
	Data       []byte             `cbor:"3,keyasint,omitempty"`
}

func listOf(p idstore.Prints) IDList { return IDList{p.Generation, uint8(p.Width), p.Data} }

func (l IDList) prints() idstore.Prints {
	return idstore.Prints{Generation: l.Generation, Width: int(l.Width), Data: l.Data}
}

// ListIDs returns two entries for each ID: the one that an event has, and then a tombstone.
func (c *Config) ListIDs(ids []string) IDList {
	hasher := c.idHasher()
	prints := hasher.events.Prints(nil)
	for _, id := range ids {
		hasher.add(&prints, []byte(id), false)
		hasher.add(&prints, []byte(id), true)
	}
	return listOf(prints)
}

// RecallRequest lists IDs.
type RecallRequest struct {
	IDs IDList `cbor:"1,keyasint"`
	// ForAudit answers at once, although an audit is under way.
	ForAudit bool `cbor:"2,keyasint,omitempty"`
}

// Waits tells a cluster that the call may stay idle, and must not hold up others.
func (r *RecallRequest) Waits() bool { return !r.ForAudit }

// Memory is what a partition knows of one ID. The zero value is nothing.
type Memory struct {
	_ struct{} `cbor:",toarray"`
	// Committed is by the partition's clock, and zero unless the ID is remembered.
	Committed shard.Time
	InTxn     bool // an open transaction has stored it
	Forgotten bool // it was forgotten early, and the partition still has a trace of that
}

// RecallReply has a Memory for each ID.
type RecallReply struct {
	Memories []Memory   `cbor:"1,keyasint,omitempty"`
	Now      shard.Time `cbor:"2,keyasint,omitempty"`
	// Reused says that an ID may have been forgotten on request, and then committed again.
	Reused bool `cbor:"3,keyasint,omitempty"`
}

// earliest returns the time by which one of the IDs had first been committed, or zero if that is not known.
func (r *RecallReply) earliest() (first shard.Time) {
	if r.Reused {
		return 0
	}
	for _, m := range r.Memories {
		first = idstore.Earlier(first, m.Committed)
	}
	return first
}

func (p *Partition) recall(ctx context.Context, req *RecallRequest) (*RecallReply, error) {
	prints := req.IDs.prints()
	if !req.ForAudit {
		if err := p.awaitSettled(ctx, prints); err != nil {
			return nil, err
		}
	}
	reply := &RecallReply{Memories: make([]Memory, prints.Len()), Now: p.env.Self.Now()}
	p.mu.Lock()
	mark, _ := idMark(p.state.Config, reply.Now)
	reply.Reused = p.forgotOnRequest(reply.Now)
	for i := range reply.Memories { // First, so that a transaction that commits meanwhile is not missed.
		reply.Memories[i].InTxn = p.lockHolder(prints, i) != nil || p.claims.HeldInTxn(prints, i)
	}
	p.mu.Unlock()
	for i := range reply.Memories {
		m := &reply.Memories[i]
		at, forgotten, err := p.ids.Recall(prints, i)
		if err != nil {
			return nil, err
		}
		if m.Forgotten = forgotten; at > max(mark, 0) {
			*m = Memory{Committed: at}
		}
	}
	return reply, nil
}

// awaitSettled returns once the partition has each of the IDs whose record was acknowledged before the call.
func (p *Partition) awaitSettled(ctx context.Context, prints idstore.Prints) error {
	if err := p.forgetLost(ctx); err != nil {
		return err
	}
	if err := p.ids.CheckKeys(prints); err != nil {
		return err
	}
	return p.settleClaims(ctx, p.claims.Holders(p.env.Spec.ID, prints))
}

func (p *Partition) settleClaims(ctx context.Context, refs []claim.Ref) error {
	if len(refs) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, claim.WaitMax, errUnsettled)
	defer cancel()
	err := p.opts.Claimer.Settle(ctx, p.env.Spec.ID, refs)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

var errUnsettled = fault.New(fault.Busy, "an append that holds some of the IDs has not ended; try again")

// ForgetRequest lists IDs, each with the commit time that Recall gave it. One with none is left alone.
type ForgetRequest struct {
	IDs       IDList       `cbor:"1,keyasint"`
	Committed []shard.Time `cbor:"2,keyasint"`
}

func (p *Partition) applyForgetIDs(e *shard.Entry, req *ForgetRequest) (any, error) {
	prints := req.IDs.prints()
	if prints.Len() != len(req.Committed) {
		return fault.New(fault.InvalidRequest, "%d IDs to forget came with %d commit times", prints.Len(), len(req.Committed)), nil
	}
	for i, recalled := range req.Committed {
		at, err := p.ids.CommitTime(prints, i)
		if err == nil && at != 0 && at == recalled {
			p.state.ForgotAt, p.state.ForgotOnRequest = e.Clock, e.Clock
			err = p.ids.Forget(prints, i)
		}
		if err != nil {
			return nil, err
		}
	}
	return none, nil
}
