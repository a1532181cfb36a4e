package queue

import (
	"maps"
	"slices"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// droppedMax is how many dropped queues a partition remembers, to refuse a late Open.
const droppedMax = 1000

// Ends are the offsets that bound a partition's log.
type Ends struct{ Start, Stable, High int64 }

func (e Ends) end(uncommitted bool) int64 {
	if uncommitted {
		return e.High
	}
	return e.Stable
}

// Host is what entries need of their partition. Its methods are called within Apply.
type Host interface {
	String() string
	Ends() Ends
	// HasOpen reports whether a transaction has begun, and has no marker yet.
	HasOpen(Txn) bool
	// Rewound says that a queue may need records which it did not need before.
	Rewound()
}

// State is the queues of one replica of a partition. Restore comes first.
type State struct {
	mu      sync.Mutex
	queues  map[string]*queue
	dropped []Ref         // the oldest first
	changed chan struct{} // closed by the next Flush; nil while no one waits
	file    stateFile
}

// HandleCommands gives a machine the handlers of the commands and entries of this package.
func HandleCommands[M any](c *shard.Commands[M], of func(M) (*State, Host)) []shard.Op {
	return []shard.Op{
		handle(c, of, Open, (*State).open),
		handle(c, of, Drop, (*State).drop),
		handle(c, of, Seek, (*State).seek),
		handle(c, of, Follow, (*State).follow),
		handle(c, of, Copied, (*State).copied),
		handle(c, of, TakeEntry, (*State).take),
		handle(c, of, SettleEntry, (*State).settle),
		handle(c, of, ReviveEntry, (*State).revive),
	}
}

func handle[Req, Reply, M any](c *shard.Commands[M], of func(M) (*State, Host), m *shard.Message[Req, Reply],
	decide func(*State, Host, *shard.Entry, *Req) (*Reply, error)) shard.Op {
	return shard.HandleCommand(c, m, func(machine M, e *shard.Entry, req *Req) (any, error) {
		s, host := of(machine)
		s.mu.Lock()
		defer s.mu.Unlock()
		reply, refusal := decide(s, host, e, req)
		if refusal != nil {
			return refusal, nil //nolint:nilerr // A refusal is a reply; an error would stop the shard.
		}
		return reply, nil
	})
}

func errUnknown(ref Ref, where string) error {
	return fault.New(fault.UnknownQueue, "%s is not open in %s, or has been deleted", ref, where)
}

// find returns a queue, or nil. The caller holds mu.
func (s *State) find(ref Ref) *queue {
	if q := s.queues[ref.Name]; q != nil && q.Ref == ref {
		return q
	}
	return nil
}

func (s *State) sorted() (queues []*queue) {
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		queues = append(queues, s.queues[name])
	}
	return queues
}

func resolve(start int64, ends Ends, uncommitted bool) int64 {
	if start == Latest {
		return ends.end(uncommitted)
	}
	return max(ends.Start, min(start, ends.High))
}

func (s *State) open(host Host, e *shard.Entry, req *OpenRequest) (*Place, error) {
	ref, p, q := req.Queue, req.Policy, s.queues[req.Queue.Name]
	switch {
	case ref.Name == "" || p.Attempts < 1 || p.InFlight < 1 || p.Lease <= 0 || req.Start < Earliest:
		return nil, fault.New(fault.InvalidRequest, "a queue needs a name, a start, and room for an attempt, a lease and a record in flight")
	case q != nil && q.Ref == ref:
		q.setPolicy(p)
		q.tidy()
		return &Place{Start: q.first(unsettled)}, nil
	case q != nil && q.Ref.Incarnation > ref.Incarnation,
		slices.ContainsFunc(s.dropped, func(d Ref) bool { return d.Name == ref.Name && d.Incarnation >= ref.Incarnation }):
		return nil, errUnknown(ref, host.String())
	case q == nil && len(s.queues) >= QueuesMax:
		return nil, fault.New(fault.LimitReached, "%s has %d queues, which is the limit", host, QueuesMax)
	}
	ends := host.Ends()
	q = newQueue(head{Ref: ref, Policy: p.bounded(), Born: e.Index, Epoch: e.Index, Frontier: resolve(req.Start, ends, p.Uncommitted), Floor: ends.Start})
	if s.queues == nil {
		s.queues = map[string]*queue{}
	}
	s.queues[ref.Name] = q
	host.Rewound()
	return &Place{Start: q.Frontier}, nil
}

func (s *State) drop(_ Host, _ *shard.Entry, ref *Ref) (*shard.None, error) {
	if q := s.queues[ref.Name]; q != nil && q.Ref.Incarnation <= ref.Incarnation {
		delete(s.queues, ref.Name)
	}
	if i := slices.IndexFunc(s.dropped, func(d Ref) bool { return d.Name == ref.Name }); i >= 0 {
		s.dropped[i].Incarnation = max(s.dropped[i].Incarnation, ref.Incarnation)
	} else {
		s.dropped = append(s.dropped[max(0, len(s.dropped)+1-droppedMax):], *ref)
	}
	return &shard.None{}, nil
}

func (s *State) seek(host Host, e *shard.Entry, req *SeekRequest) (*Place, error) {
	q := s.find(req.Queue)
	switch {
	case q == nil:
		return nil, errUnknown(req.Queue, host.String())
	case req.Start < Earliest:
		return nil, fault.New(fault.InvalidRequest, "%s cannot be moved to offset %d", req.Queue, req.Start)
	case req.Token == 0 || req.Token != q.SeekToken:
		q = q.seek(e.Index, resolve(req.Start, host.Ends(), q.Policy.Uncommitted))
		q.SeekToken, s.queues[q.Ref.Name] = req.Token, q
		host.Rewound()
	}
	return &Place{Start: q.first(unsettled)}, nil
}

// enter returns the queue of a leader's entry, as of that entry's time.
func (s *State) enter(host Host, e *shard.Entry, ref Ref, by signature, p Policy) (*queue, error) {
	q := s.find(ref)
	switch {
	case by.Term != e.Term:
		return nil, fault.New(fault.NotLeader, "the leader of %s changed during the request", host)
	case q == nil:
		return nil, errUnknown(ref, host.String())
	}
	q.setPolicy(p)
	q.advance(e, by.Reign)
	return q, nil
}

func (s *State) take(host Host, e *shard.Entry, c *takeCommand) (*taken, error) {
	q, refusal := s.enter(host, e, c.Queue, c.By, c.Policy)
	if refusal != nil {
		return nil, refusal
	}
	defer q.tidy()
	q.ticket = max(q.ticket, c.Ticket)
	q.learn(c.Learned)
	q.admit(&c.Found)
	reply := &taken{Ranges: q.take(e, c), Uncommitted: q.Policy.Uncommitted}
	if len(reply.Ranges) > 0 {
		reply.Lease, reply.Length = Lease{Epoch: q.Epoch, Number: e.Index}, q.leases[e.Index].Length
	}
	return reply, nil
}

func errNotOpen(host Host, txn Txn) error {
	return fault.New(fault.InvalidTxnState, "producer %d's transaction is not open in %s: it has ended, or the partition was not added to it", txn.ProducerID, host)
}

func (s *State) settle(host Host, e *shard.Entry, c *settleCommand) (*SettleReply, error) {
	req := &c.Request
	if refusal := req.check(); refusal != nil {
		return nil, refusal
	}
	q, refusal := s.enter(host, e, req.Queue, c.By, req.Policy)
	if refusal != nil {
		return nil, refusal
	}
	defer q.tidy()
	switch {
	case req.Owner != "":
		return &SettleReply{}, q.settleByOwner(e, req.Owner, req.Acks, req.Rest)
	case req.Txn == nil:
		return q.settleByLease(e, req.Acks), nil
	case !host.HasOpen(*req.Txn):
		return nil, errNotOpen(host, *req.Txn)
	}
	return &SettleReply{}, q.stage(host.String(), req.Txn.ProducerID, req.Acks)
}

func (s *State) copied(host Host, _ *shard.Entry, req *CopiedRequest) (*shard.None, error) {
	q := s.find(req.Queue)
	switch {
	case q == nil:
		return nil, errUnknown(req.Queue, host.String())
	case !host.HasOpen(req.Txn):
		return nil, errNotOpen(host, req.Txn)
	}
	return &shard.None{}, q.beginCopy(host.String(), req)
}

func (s *State) revive(host Host, _ *shard.Entry, c *reviveCommand) (*revived, error) {
	q := s.find(c.Queue)
	if q == nil {
		return nil, errUnknown(c.Queue, host.String())
	}
	defer q.tidy()
	if !c.Discard {
		host.Rewound()
	}
	return q.revive(c), nil
}

// EndTxn follows a producer's marker.
func (s *State) EndTxn(producerID int64, commit bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if q.txns[producerID] != nil {
			q.endTxn(producerID, commit)
			q.tidy()
		}
	}
}

// Trim follows a move of the log start by an entry of the time wall. deleted is one past the last data record that has
// gone. It returns the names of the queues that lost unsettled or dead records.
func (s *State) Trim(start, deleted, wall int64) (losers []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.sorted() {
		before := q.Missed
		q.trim(start, deleted, wall)
		if q.tidy(); q.Missed > before {
			losers = append(losers, q.Ref.Name)
		}
	}
	return losers
}

// Needs returns the first offset that retention must keep for a queue, if the partition has the queue.
func (s *State) Needs(ref Ref) (offset int64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q := s.find(ref); q != nil {
		return q.first(unsettled | uncopied), true
	}
	return 0, false
}

// Flush wakes those who wait for records. It follows each change of the queues or of the log's ends.
func (s *State) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake()
}

func (s *State) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
