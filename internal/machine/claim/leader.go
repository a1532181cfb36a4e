package claim

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// askAfter is the age at which a home asks about a claim, and how often it asks again.
	askAfter = 2 * time.Second
	// rivalWaitMax is how long the answer to a rival waits for an older attempt to end.
	rivalWaitMax = time.Second
	// retiredMax is how many numbers one entry retires.
	retiredMax = 1 << 16
)

// Append is an append that has passed the checks that need no state. The Leader proposes or refuses
// it in the order of the queue.
type Append interface {
	// IDs finds its IDs again, by the partition's present settings. It changes nothing.
	IDs() (*IDs, error)
	// Propose proposes it with the claims for ids. g is nil if the topic no longer needs any.
	Propose(ctx context.Context, ids *IDs, g *Grant, done shard.Completion)
}

// Leader is one partition for one term in which this node leads it.
type Leader struct {
	t     *topic
	spec  shard.Spec
	self  shard.Replica
	term  uint64
	state *State

	// The rest is guarded by t.mu.
	queue       []*queued          // not yet proposed, the oldest first
	underWay    map[uint64]*queued // by attempt, until it is given up or its entry has a result
	unfinished  int                // appends without a result
	number      uint64             // the last given to an attempt
	arrived     int64              // the last given to an Age
	unconfirmed map[uint64]int     // for a stored attempt, how many homes have yet to confirm it
	retired     []uint64
	ended       error

	isReady   bool // it is in t.ready
	retiring  bool // it is in t.retiring
	retireNow bool // the retired numbers have waited long enough for an append
	watching  bool // a timer is set
	holding   bool // it has held claims since the timer last looked
}

// Lead starts a partition's Leader, which goes on from what state holds. first is the shard of the
// topic's partition 0. It does not block.
func (c *Claimer) Lead(spec shard.Spec, first shard.ID, self shard.Replica, term uint64, state *State) *Leader {
	l := &Leader{spec: spec, self: self, term: term, state: state, number: rand.Uint64() >> 2,
		underWay: map[uint64]*queued{}, unconfirmed: map[uint64]int{}}
	c.mu.Lock()
	if l.t = c.topics[first]; l.t == nil {
		l.t = &topic{c: c, first: first, leaders: map[*Leader]struct{}{}, outboxes: map[target]*outbox{}}
		c.topics[first] = l.t
	}
	l.t.mu.Lock()
	l.t.leaders[l], l.ended = struct{}{}, context.Cause(c.life)
	l.t.mu.Unlock()
	c.mu.Unlock()
	l.applied(state.unsettled())
	return l
}

// End refuses the appends that have not been proposed. It does not block.
func (l *Leader) End(cause error) {
	t, c := l.t, l.t.c
	c.mu.Lock()
	t.mu.Lock()
	if delete(t.leaders, l); len(t.leaders) == 0 && c.topics[t.first] == t {
		delete(c.topics, t.first)
	}
	c.mu.Unlock()
	queue := l.queue
	l.queue, l.ended = nil, cause
	for _, a := range queue {
		a.refuse(cause)
	}
	t.mu.Unlock()
	for _, a := range queue {
		a.Complete(nil, cause)
	}
}

// Busy reports whether any append has yet to get its result. A later one must then be queued too,
// even if it needs no claim.
func (l *Leader) Busy() bool {
	l.t.mu.Lock()
	defer l.t.mu.Unlock()
	return l.unfinished > 0
}

// Enqueue claims an append's IDs, and has it proposed after those queued before it. It blocks only while
// the node's queues are full. done is called once, perhaps before Enqueue returns.
func (l *Leader) Enqueue(ctx context.Context, work Append, ids *IDs, bytes int, done shard.Completion) {
	t := l.t
	a := &queued{l: l, work: work, ids: ids, done: done, backoff: retry.Backoff{Min: time.Millisecond, Max: 200 * time.Millisecond}}
	var failure error
	a.split, failure = t.split(l.spec, ids)
	a.weight = int64(min(bytes+queuedOverheadBytes+len(a.split.looks)*lookBytes, QueuedBytesMax))
	if !t.c.room.TryAcquire(a.weight) { // An ended ctx matters only to one that must wait.
		if err := t.c.room.Acquire(ctx, a.weight); err != nil {
			done.Complete(nil, err)
			return
		}
	}
	now := time.Now()
	t.mu.Lock()
	l.unfinished++
	if ended := l.ended; ended != nil {
		t.mu.Unlock()
		a.Complete(nil, ended)
		return
	}
	defer t.mu.Unlock()
	l.arrived = max(l.arrived+1, now.UnixNano())
	a.age, a.deadline = Age{UnixNano: l.arrived, Partition: l.spec.ID}, now.Add(WaitMax)
	l.queue = append(l.queue, a)
	l.watch()
	if failure != nil {
		a.restart(failure, true)
	} else {
		a.begin()
	}
}

func (l *Leader) markReady() {
	if !l.isReady {
		l.isReady, l.t.ready = true, append(l.t.ready, l)
		l.t.wake()
	}
}

// takeTurns takes the appends at the head of the queue that wait for nothing. The pump runs the turns in order.
func (l *Leader) takeTurns(turns []func()) []func() {
	c := l.t.c
	l.isReady = false
	for ; len(l.queue) > 0 && l.queue[0].ready(); l.queue = l.queue[1:] {
		a := l.queue[0]
		l.queue[0], a.proposed = nil, true
		switch {
		case a.refusal != nil:
			turns = append(turns, func() { a.Complete(nil, a.refusal) })
		case a.ids.Homes == nil:
			turns = append(turns, func() { a.work.Propose(c.life, a.ids, nil, a) })
		default:
			a.retires = l.takeRetired()
			turns = append(turns, func() { a.work.Propose(c.life, a.ids, a.grant(), a) })
		}
	}
	for l.retireNow && len(l.retired) > 0 && l.ended == nil {
		numbers := l.takeRetired()
		turns = append(turns, func() { l.proposeRetire(numbers) })
	}
	l.retireNow = false
	return turns
}

func (l *Leader) takeRetired() (numbers []uint64) {
	count := min(len(l.retired), retiredMax)
	if numbers, l.retired = l.retired[:count:count], l.retired[count:]; len(l.retired) == 0 {
		l.retired = nil
	}
	return numbers
}

func (l *Leader) proposeRetire(numbers []uint64) {
	c := l.t.c
	done := shard.CompletionFunc(func(_ any, err error) {
		if err != nil {
			l.t.mu.Lock()
			defer l.t.mu.Unlock()
			l.retire(resendAfter, numbers...)
		}
	})
	if data, err := shard.Marshal(numbers); err != nil {
		done(nil, err)
	} else {
		l.self.Propose(c.life, Retire.Code(), data, nil, done)
	}
}

// retire has outcomes dropped, by the next append or else after a pause.
func (l *Leader) retire(pause time.Duration, numbers ...uint64) {
	if l.ended != nil || len(numbers) == 0 {
		return
	}
	if l.retired = append(l.retired, numbers...); !l.retiring {
		l.retiring, l.t.retiring = true, append(l.t.retiring, l)
	}
	l.t.linger(pause)
}

// applied passes on to the homes what the partition has decided.
func (l *Leader) applied(decided []outcome, isHome bool) {
	l.t.mu.Lock()
	defer l.t.mu.Unlock()
	for _, o := range decided {
		var waits *Leader
		if o.Fate == Stored {
			waits, l.unconfirmed[o.Number] = l, len(o.Tickets)
		}
		for _, ticket := range o.Tickets {
			l.t.tell(Verdict{Ref: Ref{Attempt: Attempt{Partition: l.spec.ID, Number: o.Number}, Ticket: ticket}, Fate: o.Fate}, waits)
		}
	}
	if isHome {
		l.holding = true
		l.watch()
	}
}

// confirmed notes that one more home has a stored attempt's verdict.
func (l *Leader) confirmed(number uint64) {
	if l.unconfirmed[number]--; l.unconfirmed[number] <= 0 {
		delete(l.unconfirmed, number)
		l.retire(lingerFor, number)
	}
}

// watch looks, now and then, for appends and claims that have waited too long.
func (l *Leader) watch() {
	if l.watching || l.ended != nil {
		return
	}
	l.watching = true
	t := l.t
	t.c.after(askAfter, func() {
		t.mu.Lock()
		l.holding = false
		now, ended := time.Now(), l.ended != nil
		for _, a := range l.queue {
			if now.Before(a.deadline) {
				break
			} else if !a.ready() {
				a.refuse(a.errLate())
			}
		}
		t.mu.Unlock()
		old, claims := l.state.claimedBefore(l.spec.ID, l.self.Now().Add(-askAfter))
		if len(old) > 0 && !ended {
			ctx, cancel := context.WithTimeout(t.c.life, askAfter)
			_ = t.c.Resolve(ctx, l.spec.ID, old) // The claims stay, and are asked about again.
			cancel()
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.watching = false; claims > 0 || l.holding || len(l.queue) > 0 {
			l.watch()
		}
	})
}

// Answer serves an Ask.
func (l *Leader) Answer(ctx context.Context, q *Question) (*[]Verdict, error) {
	verdicts := make([]Verdict, len(q.Refs))
	for _, ended := range l.contest(q, verdicts) {
		select {
		case <-ended:
			continue
		case <-time.After(rivalWaitMax):
		case <-ctx.Done():
		}
		break
	}
	var unknown []Ref
	var places []int
	for i, ref := range q.Refs {
		if verdicts[i].Fate == Void || l.isUnderWay(ref) {
			continue
		}
		var kept bool
		if verdicts[i], kept = l.state.verdict(ref); !kept {
			unknown, places = append(unknown, ref), append(places, i)
		}
	}
	if len(unknown) == 0 {
		return &verdicts, nil
	}
	result, err := shard.Deliver(ctx, l.self, Decide, &Inquiry{Term: l.term, Refs: unknown}, l.t.c.opts.Dispatch)
	if err != nil {
		return nil, err
	}
	decided, _ := result.(*[]Verdict)
	if decided == nil || len(*decided) != len(unknown) {
		return nil, fault.New(fault.Internal, "%s did not decide each claim", l.spec)
	}
	for i, v := range *decided {
		verdicts[places[i]] = v
	}
	return &verdicts, nil
}

// contest makes the attempts that are younger than a rival give way. It returns a channel for each other
// one that is under way, which is closed when it ends.
func (l *Leader) contest(q *Question, verdicts []Verdict) (ends []<-chan struct{}) {
	l.t.mu.Lock()
	defer l.t.mu.Unlock()
	for i, ref := range q.Refs {
		verdicts[i].Ref = ref
		switch a := l.underWay[ref.Attempt.Number]; {
		case a == nil || q.Rival == nil:
		case !a.proposed && q.Rival.older(a.age):
			a.giveWay(q.By)
			verdicts[i].Fate = Void
		default:
			if a.ended == nil {
				a.ended = make(chan struct{})
			}
			ends = append(ends, a.ended)
		}
	}
	return ends
}

func (l *Leader) isUnderWay(ref Ref) bool {
	l.t.mu.Lock()
	defer l.t.mu.Unlock()
	return l.underWay[ref.Attempt.Number] != nil
}
