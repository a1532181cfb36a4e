package txn

import (
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// sweepDelay is how long a finished transaction waits for its producer's next command
	// to record that, and how soon a failed sweep is tried again.
	sweepDelay = 100 * time.Millisecond
	// expiryCheckMax is the longest time between two looks for unused IDs.
	expiryCheckMax = time.Hour

	// sendsMax is the most participants of one transaction that are written to at once.
	sendsMax = 128

	markerBackoffMin = 5 * time.Millisecond
	markerBackoffMax = time.Second
	// markerAttempt bounds one round of markers, so that a stuck participant gets reported.
	markerAttempt = 10 * time.Second

	never = shard.Time(math.MaxInt64)
)

// leader is the state of one term of leadership, guarded by the coordinator's mutex.
type leader struct {
	c      *Coordinator
	term   uint64
	ctx    context.Context // ends with the term
	cancel context.CancelFunc

	endings map[string]*ending // for each transaction whose State is ending
	orphans map[string]uint64  // native transactions that were open when the term began

	timer     *time.Timer
	wakeAt    shard.Time // when the timer fires, or never
	expiresAt shard.Time // when to look for unused IDs, or never while there are no IDs
}

// ending is the sending of one transaction's markers.
type ending struct {
	number uint64
	done   chan struct{} // closed once they are all durable
}

// marked returns the transaction's number if its markers are durable, and otherwise zero.
func (e *ending) marked() uint64 {
	if e == nil {
		return 0
	}
	select {
	case <-e.done:
		return e.number
	default:
		return 0
	}
}

// newLeader takes up whatever the last leader left unfinished.
func newLeader(c *Coordinator, term uint64) *leader {
	l := &leader{c: c, term: term, endings: map[string]*ending{}, orphans: map[string]uint64{}, wakeAt: never, expiresAt: never}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	now := c.env.Self.Now()
	if len(c.state.txns) > 0 {
		l.expiresAt = now
		l.wake(now)
	}
	for id, t := range c.state.open {
		if t.Native && t.State == Ongoing {
			l.orphans[id] = t.Number
		}
		l.schedule(id)
	}
	return l
}

func (l *leader) stop() {
	l.cancel()
	if l.timer != nil {
		l.timer.Stop()
	}
}

// schedule starts what an ID's state asks for. It may be called again for the same state.
func (l *leader) schedule(id string) {
	if l.expiresAt == never {
		l.expiresAt = l.nextExpiry(l.c.env.Self.Now())
		l.wake(l.expiresAt)
	}
	t := l.c.state.open[id]
	if t == nil || t.State == Ongoing {
		delete(l.endings, id)
		if t != nil {
			l.wake(t.deadline())
		}
		return
	}
	if e := l.endings[id]; e == nil || e.number != t.Number {
		e, decided := &ending{number: t.Number, done: make(chan struct{})}, *t
		l.endings[id] = e
		l.c.workers.Go(func() { l.finish(&decided, e) })
	}
}

func (l *leader) nextExpiry(now shard.Time) shard.Time {
	return now.Add(min(max(l.c.opts.IDExpiry()/10, sweepDelay), expiryCheckMax))
}

// finish sends t's markers until every participant has one, or the term ends.
func (l *leader) finish(t *Info, e *ending) {
	warned := false
	backoff := retry.Backoff{Min: markerBackoffMin, Max: markerBackoffMax}
	for {
		err := l.mark(t)
		if err == nil {
			break
		}
		pause := backoff.Next()
		if !warned && l.ctx.Err() == nil && (pause == markerBackoffMax || fault.CodeOf(err) == fault.Timeout) {
			warned = true
			l.c.env.Log.Warn("a transaction cannot write its markers yet, and holds back read_committed readers", "transactional_id", t.ID, "error", err)
		}
		if retry.Sleep(l.ctx, pause) != nil {
			return
		}
	}
	close(e.done)
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	l.wake(l.c.env.Self.Now().Add(sweepDelay))
}

func (l *leader) mark(t *Info) error {
	ctx, cancel := context.WithTimeout(l.ctx, markerAttempt)
	defer cancel()
	p, commit := t.Producer, t.State.committed()
	return l.c.sendAll(ctx, t.Participants,
		send{partition.EndTxn, &partition.Marker{
			Txn:    partition.Txn{ProducerID: p.ID, Epoch: p.Epoch, Number: t.Number},
			Commit: commit, CoordinatorEpoch: int32(l.term),
		}},
		send{group.Marker, &group.MarkerRequest{ProducerID: p.ID, Epoch: p.Epoch, Txn: t.Number, Commit: commit}})
}

// send is a message for one kind of participant.
type send struct {
	op  shard.Op
	req any
}

// sendAll writes to every participant that still exists, and returns the first error.
// One that fails does not keep the others from being tried.
func (c *Coordinator) sendAll(ctx context.Context, to Participants, partitions, groups send) error {
	var g errgroup.Group
	g.SetLimit(sendsMax)
	start := func(ids []shard.ID, s send) {
		for _, id := range ids {
			g.Go(func() error {
				_, err := c.env.Router.Send(ctx, id, s.op, s.req)
				if err != nil && c.opts.Removed(id) {
					return nil
				}
				if errors.Is(err, fault.UnknownShard) {
					return fault.New(fault.NoLeader, "shard %d has not started yet; try again", id)
				}
				return err
			})
		}
	}
	start(to.Partitions, partitions)
	start(to.Groups, groups)
	return g.Wait()
}

// wake makes the timer fire no later than at.
func (l *leader) wake(at shard.Time) {
	if at >= l.wakeAt || l.ctx.Err() != nil {
		return
	}
	l.wakeAt = at
	after := time.Duration(at - l.c.env.Self.Now())
	if l.timer == nil {
		l.timer = time.AfterFunc(after, l.sweep)
	} else {
		l.timer.Reset(after)
	}
}

// sweep runs on the timer. It proposes what is due, if anything is, and sets the timer again.
func (l *leader) sweep() {
	c := l.c
	c.mu.Lock()
	if l.ctx.Err() != nil {
		c.mu.Unlock()
		return
	}
	c.workers.Add(1)
	defer c.workers.Done()
	l.wakeAt = never
	command, due := l.plan(c.env.Self.Now())
	c.mu.Unlock()
	if !due {
		return
	}

	if _, err := sweepEntry.Call(l.ctx, c.env.Router, c.env.Spec.ID, command); err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		l.wake(c.env.Self.Now().Add(sweepDelay))
	}
}

// plan returns the sweep that is due at now, and sets the timer for what is not.
func (l *leader) plan(now shard.Time) (command *sweepCommand, due bool) {
	s := l.c.state
	command = &sweepCommand{Marked: map[string]uint64{}, Orphans: map[string]uint64{}}
	next := never
	for id, t := range s.open {
		switch {
		case t.State != Ongoing:
			if l.endings[id].marked() == t.Number {
				command.Marked[id], due = t.Number, true
			}
		case l.orphans[id] == t.Number:
			command.Orphans[id], due = t.Number, true
		case t.deadline() <= now:
			due = true
		default:
			next = min(next, t.deadline())
		}
	}
	if len(s.txns) == 0 {
		l.expiresAt = never
	} else if l.expiresAt <= now {
		l.expiresAt = l.nextExpiry(now)
		expiry, rules := l.c.opts.IDExpiry(), l.c.env.Router.Rules()
		for _, t := range s.txns {
			if t.expired(now, expiry, rules) {
				command.Unused, due = expiry, true
				break
			}
		}
	}
	l.wake(min(next, l.expiresAt))
	return command, due
}
