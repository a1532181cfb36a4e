package partition

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
)

// auditRetryAfter is the pause after an audit that failed.
const auditRetryAfter = time.Second

// Audits knows which of the partitions that a node leads wait for an audit, and holds
// back their topics' appends.
type Audits struct {
	count     atomic.Int64 // len(due), which every append reads
	wake      chan struct{}
	comparing chan struct{} // held by the one audit that may have IDs in memory

	mu     sync.Mutex
	due    map[string]*dueTopic
	failed error // the last audits' failure
}

type dueTopic struct {
	partitions map[*Partition]struct{}
	done       chan struct{} // closed once there are none
}

// NewAudits returns an Audits. No audit starts before Run.
func NewAudits() *Audits {
	return &Audits{wake: make(chan struct{}, 1), comparing: make(chan struct{}, 1), due: map[string]*dueTopic{}}
}

// Run has each topic audited as soon as it is due, and again after a failure, until ctx ends.
func (a *Audits) Run(ctx context.Context, report func(error)) {
	var again <-chan time.Time
	for {
		select {
		case <-a.wake:
		case <-again:
		case <-ctx.Done():
			return
		}
		err := fanout.Each(ctx, a.oneOfEachTopic(), func(ctx context.Context, _ int, p *Partition) error {
			c := p.Config()
			if !c.claims() {
				return nil
			}
			if _, err := auditTopic.Call(ctx, p.env.Router, c.Homes.Shards[0], &auditRequest{}); err != nil {
				return fmt.Errorf("topic %q: %w", p.env.Spec.Name, err)
			}
			return nil
		})
		report(err)
		a.mu.Lock()
		if a.failed, again = err, nil; len(a.due) > 0 {
			again = time.After(auditRetryAfter)
		}
		a.mu.Unlock()
	}
}

func (a *Audits) oneOfEachTopic() (partitions []*Partition) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.due {
		partitions = append(partitions, slices.Collect(maps.Keys(t.partitions))[0])
	}
	return partitions
}

func (a *Audits) set(p *Partition, due bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	name := p.env.Spec.Name
	if a.due[name] == nil {
		a.due[name] = &dueTopic{partitions: map[*Partition]struct{}{}, done: make(chan struct{})}
		select {
		case a.wake <- struct{}{}:
		default:
		}
	}
	t := a.due[name]
	if due {
		t.partitions[p] = struct{}{}
	} else if delete(t.partitions, p); len(t.partitions) == 0 {
		delete(a.due, name)
		close(t.done)
	}
	a.count.Store(int64(len(a.due)))
}

// pending returns a channel that is closed when a topic's audit ends, or nil if it needs none. a may be nil.
func (a *Audits) pending(topic string) <-chan struct{} {
	if a == nil || a.count.Load() == 0 {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if t := a.due[topic]; t != nil {
		return t.done
	}
	return nil
}

// await returns once a topic needs no audit, or with a retriable error after claim.WaitMax.
func (a *Audits) await(ctx context.Context, topic string) error {
	done := a.pending(topic)
	if done == nil {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(claim.WaitMax):
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	why := ""
	if a.failed != nil {
		why = fmt.Sprintf(" (the last audit failed: %v)", a.failed)
	}
	return fault.New(fault.Busy, "topic %q may have lost records, and waits for an audit of its IDs%s; try again", topic, why)
}

// noteAudit tells the node whether this replica waits for an audit. Only the driver's calls use it.
func (p *Partition) noteAudit() {
	st := &p.state
	due := (len(p.lost) > 0 || st.Recovered || st.Audit != 0 || p.expectsAudit.Load()) && p.leadTerm != 0 && st.Config.claims()
	if due != p.auditDue && p.opts.Audits != nil {
		p.auditDue = due
		p.opts.Audits.set(p, due)
	}
}

// Recovered marks the copy that a cluster goes on from after it has lost the partition's majority.
// The copy may be older than those of the topic's other partitions.
func (p *Partition) Recovered() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.Recovered = true
}

// ExpectAudit makes a replica that has lost nothing hold back appends until its topic's next audit, should it
// lead. Otherwise it would go on until the leader of a Recovered partition had started one.
func (p *Partition) ExpectAudit() { p.expectsAudit.Store(true) }
