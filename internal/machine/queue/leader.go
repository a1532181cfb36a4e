package queue

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Log is what a Leader needs of its partition. Its functions may run concurrently.
type Log struct {
	Name     string
	Self     shard.Replica
	Segments *segment.Log
	// Ends returns the ends that readers see.
	Ends    func() Ends
	Decoder func() batch.Decoder
	// Count counts the data records in [from, to).
	Count func(ctx context.Context, from, to int64, uncommitted bool) (int64, error)
	// Commit commits what has been proposed.
	Commit func()
	// Sent hears of the bytes that workers are given.
	Sent func(bytes int)
}

// Leader serves a partition's queues for one term. Its methods may run concurrently.
type Leader struct {
	state *State
	log   Log
	by    signature
	cache cache

	// state.mu guards the rest.
	desks map[Ref]*desk
	ended bool
}

// desk is what a leader knows of one queue beyond its replicated state.
type desk struct {
	// planning is held from the look at the queue until the take is proposed, so that takes keep their order.
	planning    chan struct{}
	tickets     uint64
	pending     []*plan
	copyFailure string
}

// Lead returns the Leader of a term.
func (s *State) Lead(term uint64, log Log) *Leader {
	return &Leader{state: s, log: log, by: signature{Term: term, Reign: rand.Uint64() | 1}, desks: map[Ref]*desk{}}
}

// End fails the requests that wait, and all later ones.
func (l *Leader) End() {
	l.state.mu.Lock()
	defer l.state.mu.Unlock()
	l.ended = true
	l.state.wake()
}

// HandleRequests gives a machine the handlers of the requests and queries of this package.
func HandleRequests[M any](r *shard.Requests[M], of func(M) (*Leader, error)) []shard.Op {
	return []shard.Op{
		serve(r, of, Receive, (*Leader).Receive),
		serve(r, of, Await, (*Leader).Await),
		serve(r, of, Settle, (*Leader).Settle),
		serve(r, of, Describe, (*Leader).Describe),
		serve(r, of, ListDead, (*Leader).ListDead),
		serve(r, of, RetryDead, (*Leader).RetryDead),
	}
}

func serve[Req, Reply, M any](r *shard.Requests[M], of func(M) (*Leader, error), m *shard.Message[Req, Reply],
	answer func(*Leader, context.Context, *Req) (*Reply, error)) shard.Op {
	return shard.HandleRequest(r, m, func(machine M, ctx context.Context, req *Req) (*Reply, error) {
		l, err := of(machine)
		if err != nil {
			return nil, err
		}
		return answer(l, ctx, req)
	})
}

// with calls do on a queue, under the state's lock.
func (l *Leader) with(ref Ref, do func(*queue, *desk)) error {
	s := l.state
	s.mu.Lock()
	defer s.mu.Unlock()
	q, d := s.find(ref), l.desks[ref]
	switch {
	case l.ended:
		return fault.New(fault.NotLeader, "this node no longer leads %s", l.log.Name)
	case q == nil:
		return errUnknown(ref, l.log.Name)
	case d == nil:
		for old := range l.desks {
			if s.find(old) == nil {
				delete(l.desks, old)
			}
		}
		d = &desk{planning: make(chan struct{}, 1)}
		l.desks[ref] = d
	}
	do(q, d)
	return nil
}

// call proposes an entry to this replica alone, and waits for its reply.
func call[Req, Reply any](ctx context.Context, l *Leader, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	reply, err := shard.Deliver(ctx, l.log.Self, m, req, l.log.Commit)
	if err != nil {
		return nil, err
	}
	typed, ok := reply.(*Reply)
	if !ok {
		return nil, fmt.Errorf("%s was answered with a %T", m, reply)
	}
	return typed, nil
}

// news returns a request's policy if the queue would change by it, and otherwise none, which keeps entries small.
func (q *queue) news(p Policy) Policy {
	if p.Version >= q.Policy.Version && q.differs(p) {
		return p
	}
	return Policy{}
}

// Settle answers the Settle message.
func (l *Leader) Settle(ctx context.Context, req *SettleRequest) (*SettleReply, error) {
	if err := req.check(); err != nil {
		return nil, err
	}
	c, idle := &settleCommand{By: l.by, Request: *req}, len(req.Acks) == 0 && req.Txn == nil
	err := l.with(req.Queue, func(q *queue, d *desk) {
		c.Request.Policy = q.news(req.Policy)
		idle = idle && len(d.pending) == 0 && len(q.leasesWhere(func(l *lease) bool { return l.Owner == req.Owner })) == 0
	})
	if err != nil || idle {
		return &SettleReply{}, err
	}
	if slices.ContainsFunc(req.Acks, func(a Ack) bool { return len(a.Reason) > ReasonBytesMax }) {
		c.Request.Acks = slices.Clone(req.Acks)
		for i, a := range req.Acks {
			if len(a.Reason) > ReasonBytesMax {
				c.Request.Acks[i].Reason = strings.ToValidUTF8(a.Reason[:ReasonBytesMax], "")
			}
		}
	}
	return call(ctx, l, SettleEntry, c)
}

// RetryDead answers the RetryDead message. It takes several entries if there are many records.
func (l *Leader) RetryDead(ctx context.Context, req *RetryDeadRequest) (*RetryDeadReply, error) {
	if err := l.catchUp(ctx, req.Queue); err != nil {
		return nil, err
	}
	reply, rest := new(RetryDeadReply), span{From: max(req.From, 0), To: req.To}
	if rest.To < 0 {
		rest.To = never
	}
	for rest.From >= 0 {
		step, err := call(ctx, l, ReviveEntry, &reviveCommand{Queue: req.Queue, Spans: []span{rest}, Discard: req.Discard})
		if err != nil {
			return nil, err
		}
		reply.Count, reply.Copying, rest.From = reply.Count+step.Count, reply.Copying+step.Copying, step.Next
	}
	return reply, nil
}

// catchUp ends a queue's leases whose time is over, which otherwise waits for a worker's next request.
func (l *Leader) catchUp(ctx context.Context, ref Ref) error {
	now, due := l.log.Self.Now(), false
	err := l.with(ref, func(q *queue, _ *desk) { due = q.hasLapses(now, l.by.Reign) })
	if due {
		_, err = call(ctx, l, TakeEntry, &takeCommand{Queue: ref, By: l.by})
	}
	return err
}
