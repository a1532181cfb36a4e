package partition

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// The messages of an audit, and each partition's side of them.
var (
	auditTopic     = shard.DefineRequest[auditRequest, shard.None](&requests, 0x0260, "partition.auditTopic", (*Partition).runAudit).Since(shard.Rules2)
	auditEntry     = shard.DefineCommand[auditCommand, shard.None](&commands, 0x0261, "partition.auditEntry", (*Partition).applyAudit).Since(shard.Rules2)
	askStanding    = shard.DefineQuery[shard.None, auditStanding](&requests, 0x0262, "partition.askStanding", (*Partition).standing).Since(shard.Rules2)
	listSuspects   = shard.DefineQuery[suspectsRequest, suspects](&requests, 0x0263, "partition.listSuspects", (*Partition).suspects).Since(shard.Rules2)
	listNeighbours = shard.DefineQuery[idsRequest, idsPage](&requests, 0x0264, "partition.listNeighbours", (*Partition).neighbours).Since(shard.Rules2)
	listRecordIDs  = shard.DefineQuery[idsRequest, idsPage](&requests, 0x0265, "partition.listRecordIDs", (*Partition).recordIDs).Since(shard.Rules2)
)

// auditCommand is one step of an audit in one partition.
type auditCommand struct {
	// Token names the run. A later run's Begin voids the steps of an earlier one.
	Token uint64 `cbor:"1,keyasint"`
	Begin bool   `cbor:"2,keyasint,omitempty"`
	// Forget and Lost are as in forgetCommand.
	Forget []byte `cbor:"3,keyasint,omitempty"`
	Lost   []Span `cbor:"4,keyasint,omitempty"`
	Learn  IDList `cbor:"5,keyasint,omitzero"`
	End    bool   `cbor:"6,keyasint,omitempty"`
}

func (p *Partition) applyAudit(e *shard.Entry, cmd *auditCommand) (any, error) {
	st := &p.state
	if cmd.Begin {
		st.Audit = cmd.Token
	}
	switch {
	case st.Audit == 0 && cmd.End: // It was sent again.
		return none, nil
	case st.Audit != cmd.Token:
		return fault.New(fault.Busy, "another audit of topic %q has begun", p.env.Spec.Name), nil
	case cmd.End:
		st.Audit, st.Recovered = 0, false
		p.expectsAudit.Store(false)
	}
	learned := cmd.Learn.prints()
	if err := p.ids.AddUnseen(learned, make([]idstore.Verdict, learned.Len()), e.Clock); err != nil {
		return nil, err
	}
	p.claims.Release(cmd.Forget)
	return p.applyForget(e, &forgetCommand{IDs: cmd.Forget, Lost: cmd.Lost})
}

// auditStanding is what a partition knows of its own losses.
type auditStanding struct {
	Config    *Config `cbor:"1,keyasint,omitempty"`
	Lost      []Span  `cbor:"2,keyasint,omitempty"`
	Recovered bool    `cbor:"3,keyasint,omitempty"`
	Paused    bool    `cbor:"4,keyasint,omitempty"`
}

func (s *auditStanding) doubtful() bool { return s.Recovered || len(s.Lost) > 0 }

func (p *Partition) standing(context.Context, *shard.None) (*auditStanding, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	paused := p.state.Audit != 0 || p.expectsAudit.Load()
	return &auditStanding{Config: p.state.Config, Lost: p.lost, Recovered: p.state.Recovered, Paused: paused}, nil
}

// suspectsRequest asks for one share of the IDs that a partition has committed since a time, or holds for transactions.
type suspectsRequest struct {
	Since shard.Time `cbor:"1,keyasint,omitempty"`
	Pass  uint64     `cbor:"2,keyasint,omitempty"`
	// Passes is how many shares there are. With none, the IDs are only counted.
	Passes uint64 `cbor:"3,keyasint,omitempty"`
}

// Waits tells a cluster that the call may take long, and must not hold up others.
func (*suspectsRequest) Waits() bool { return true }

// suspects has fingerprints one after another.
type suspects struct {
	Count     uint64 `cbor:"1,keyasint,omitempty"`
	Held      []byte `cbor:"2,keyasint,omitempty"`
	Committed []byte `cbor:"3,keyasint,omitempty"`
}

func (p *Partition) suspects(ctx context.Context, req *suspectsRequest) (*suspects, error) {
	// The pause lets no claim be granted, so after this only open transactions have any.
	if err := p.settleClaims(ctx, p.claims.Refs(p.env.Spec.ID)); err != nil {
		return nil, err
	}
	found := new(suspects)
	addTo := func(list *[]byte) func(idstore.Fingerprint) {
		return func(id idstore.Fingerprint) {
			if found.Count++; req.Passes > 0 && id.Lo%req.Passes == req.Pass {
				*list = id.Append(*list)
			}
		}
	}
	// The held come first, so a transaction that commits meanwhile is not missed.
	addHeld := addTo(&found.Held)
	p.mu.Lock()
	p.claims.EachHeld(addHeld)
	for id := range p.locks {
		addHeld(id)
	}
	p.mu.Unlock()
	return found, p.ids.Committed(req.Since, never, addTo(&found.Committed))
}
