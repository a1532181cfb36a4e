package partition

import (
	"context"
	"time"
	"unsafe"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// In a topic of several partitions, an append's IDs are claimed at their homes before it is
// proposed. Package claim has the protocol, and this file is the partition's side of it.

// claims reports whether appends need claims.
func (c *Config) claims() bool { return c != nil && c.Homes.Since != 0 && c.Partitions > 1 }

// startClaims gives a leading partition its queue, once its settings call for one.
func (p *Partition) startClaims() {
	if c := p.state.Config; p.leadTerm != 0 && c.claims() && p.opts.Claimer != nil && p.leader.Load() == nil {
		p.leader.Store(p.opts.Claimer.Lead(p.env.Spec, c.Homes.Shards[0], p.env.Self, p.leadTerm, &p.claims))
	}
}

func (p *Partition) stopClaims() {
	p.leadTerm = 0
	if l := p.leader.Swap(nil); l != nil {
		l.End(fault.New(fault.NotLeader, "this node no longer leads %s", p))
	}
}

// queuedAppend is an append that waits for its claims, with its own copy of the records.
type queuedAppend struct {
	p        *Partition
	cmd      appendCommand
	s        *scratch // holds cmd.batches
	txn      claim.Txn
	idCount  int
	admitted int
	done     shard.Completion
}

// enqueue takes over an append whose IDs s.collector has found. s is free again on return.
func (p *Partition) enqueue(ctx context.Context, l *claim.Leader, c *Config, cmd *appendCommand, s *scratch, admitted int, done shard.Completion) {
	q := &queuedAppend{p: p, cmd: *cmd, s: getScratch(), idCount: cmd.ids.prints.Len(), admitted: admitted, done: done}
	if unsafe.SliceData(cmd.batches) == unsafe.SliceData(s.body) {
		q.s.body, s.body = s.body, q.s.body
	} else {
		q.s.body = append(q.s.body, cmd.batches...)
	}
	q.cmd.batches, q.cmd.ids = q.s.body, idList{}
	if first := batch.Batch(cmd.batches); first.Transactional() {
		if !cmd.has(flagNative) { // Its claims may rely on its transaction, so it must not land in the next.
			q.cmd.txnNumber = p.openTxnNumber(first.ProducerID())
		}
		if q.cmd.txnNumber != 0 {
			q.txn = claim.Txn{ProducerID: first.ProducerID(), Number: q.cmd.txnNumber}
		}
	}
	l.Enqueue(ctx, q, q.found(c, &s.collector), len(cmd.batches), q)
}

func (p *Partition) openTxnNumber(producerID int64) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if txn := p.txns[producerID]; txn != nil {
		return txn.Number
	}
	return 0
}

func (q *queuedAppend) found(c *Config, k *collector) *claim.IDs {
	if !c.claims() {
		return &claim.IDs{}
	}
	return &claim.IDs{Homes: &c.Homes, Version: c.Version, Txn: q.txn, Prints: k.ids.prints, Records: k.records, Home: k.homes, Routed: k.routed}
}

// IDs implements claim.Append.
func (q *queuedAppend) IDs() (*claim.IDs, error) {
	c, k := q.p.config.Load(), new(collector)
	if refusal := q.p.collectAgain(k, c, &q.cmd, q.idCount, shard.RulesNewest); refusal != nil {
		return nil, refusal
	}
	return q.found(c, k), nil
}

// Propose implements claim.Append. Without a grant the version is zero, which has Apply find the IDs.
func (q *queuedAppend) Propose(ctx context.Context, ids *claim.IDs, g *claim.Grant, done shard.Completion) {
	defer q.s.release()
	if q.cmd.version, q.cmd.grant = ids.Version, g; g != nil {
		q.cmd.flags |= flagClaimed
	}
	q.p.proposeNow(ctx, &q.cmd, q.s, done)
}

// Complete implements shard.Completion.
func (q *queuedAppend) Complete(reply any, err error) {
	q.p.queued(q.admitted)
	q.done.Complete(reply, err)
}

// checkGrant refuses an append whose claims no longer count.
func (p *Partition) checkGrant(a *appending) (refusal error) {
	if c := p.state.Config; c.dedups() && c.Homes.Since != a.grant.Since {
		return p.errSettingsChanged()
	}
	return a.grant.Fenced(a.e)
}

// checkUnclaimed refuses IDs that have no claims, unless this partition alone can decide on them.
func (p *Partition) checkUnclaimed(prints idstore.Prints) (refusal error) {
	c := p.state.Config
	isOnlyHome := len(c.Homes.Shards) == 1 && p.env.Spec.Index == 0
	if c.claims() && !isOnlyHome || len(p.claims.Holders(p.env.Spec.ID, prints)) > 0 {
		return p.errSettingsChanged()
	}
	return nil
}

// errSettingsChanged has a code that Kafka's clients and the node's own router answer by sending again.
func (p *Partition) errSettingsChanged() error {
	return fault.New(fault.NotLeader, "the partitions or the deduplication of topic %q changed during the append; send it again", p.env.Spec.Name)
}

// home returns what claims need of the partition. The caller holds mu.
func (p *Partition) home() claim.Home {
	home := claim.Home{Shard: p.env.Spec.ID, IDs: p.ids, Paused: p.state.Recovered || p.state.Audit != 0}
	if c := p.state.Config; c != nil {
		home.Since = c.Homes.Since
	}
	if len(p.locks) > 0 {
		home.Locker = func(prints idstore.Prints, i int) claim.Txn { return p.lockHolder(prints, i).name() }
	}
	return home
}

// name returns the zero Txn for nil.
func (txn *openTxn) name() claim.Txn {
	if txn == nil {
		return claim.Txn{}
	}
	return claim.Txn{ProducerID: txn.ProducerID, Number: txn.Number}
}

func (p *Partition) applyClaim(e *shard.Entry, req *claim.Request) (any, error) {
	return p.claims.ApplyClaim(e, req, p.home())
}

func (p *Partition) applyDecide(e *shard.Entry, q *claim.Inquiry) (any, error) {
	verdicts, refusal := p.claims.Decide(e, q)
	if refusal != nil {
		return refusal, nil
	}
	return verdicts, nil
}

func (p *Partition) applyRetire(_ *shard.Entry, numbers *[]uint64) (any, error) {
	p.claims.Retire(*numbers)
	return none, nil
}

func (p *Partition) look(_ context.Context, req *claim.Request) (*claim.Reply, error) {
	now := p.env.Self.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	mark, _ := idMark(p.state.Config, now)
	reply, err := p.claims.Look(req, p.home(), mark)
	if err == nil {
		// The store rounds a commit time up to the millisecond.
		reply.NoStrays = len(p.locks) == 0 && (p.state.StrayAt == 0 || p.state.StrayAt.Add(2*time.Millisecond) < mark)
	}
	return reply, err
}

func (p *Partition) answer(ctx context.Context, q *claim.Question) (*[]claim.Verdict, error) {
	if l := p.leader.Load(); l != nil {
		return l.Answer(ctx, q)
	}
	return nil, fault.New(fault.NotLeader, "%s has no leader that knows of its claims yet", p)
}
