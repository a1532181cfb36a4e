package group

import (
	"context"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// Machine is one group shard.
type Machine struct {
	env shard.Env
	cfg Config

	timers sync.WaitGroup // callbacks that are running

	mu     sync.Mutex
	state  state
	leader *leaderState // nil unless leading
	stats  Stats        // only the counters
}

// leaderState is what a leader knows beyond the replicated state, for one term.
type leaderState struct {
	term   uint64
	ctx    context.Context // ends with the term
	cancel context.CancelFunc

	// A group that is awake is in live if it is a classic one, and otherwise in consumers.
	live      map[string]*liveGroup
	consumers map[string]*liveConsumers
	sharers   map[string]*liveConsumers // the members of queues
	opening   map[string]int            // the queues that an entry on its way may create
	intents   map[*intent]struct{}
	waiting   map[ticket]chan<- answer
	serial    uint64 // numbers tickets and saves
	expiry    *time.Timer

	// idle queues groups for eviction, the longest idle first, as of the last search.
	idle         []idleGroup
	nextIdleScan shard.Time
}

// New returns a group shard. It does no I/O.
func New(env shard.Env, cfg Config) *Machine {
	return &Machine{env: env, cfg: cfg.withDefaults(), state: newState()}
}

// Flush implements shard.Machine. Apply has already shown its effects.
func (m *Machine) Flush() error { return nil }

// Lead implements shard.Machine.
func (m *Machine) Lead(term uint64, leading bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.leader; old != nil {
		m.leader = nil
		old.cancel()
		old.expiry.Stop()
		for _, g := range old.live {
			g.disarm()
		}
		for _, c := range old.consumers {
			c.disarm()
		}
		for _, c := range old.sharers {
			c.disarm()
		}
	}
	if !leading {
		return
	}
	l := &leaderState{
		term: term, live: map[string]*liveGroup{}, consumers: map[string]*liveConsumers{},
		sharers: map[string]*liveConsumers{}, opening: map[string]int{},
		intents: map[*intent]struct{}{}, waiting: map[ticket]chan<- answer{},
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	m.leader = l
	l.expiry = m.after(l, m.cfg.ExpiryInterval, func() { m.expire(l) })
	for name, g := range m.state.groups {
		l.serial = max(l.serial, g.membership.Serial) // A single node keeps its term through a restart.
		if len(g.membership.Members) > 0 {
			l.live[name] = &liveGroup{classicGroup: newClassicGroup(name, &m.cfg, m.env.Self.Now(), g.membership)}
			m.arm(l, l.live[name])
		} else if g.memberCount() > 0 {
			l.consumers[name] = &liveConsumers{consumerGroup: newConsumerGroup(name, &m.cfg, m.env.Self.Now(), g.roster)}
			if rest := m.proceed(l, l.consumers[name]); rest != nil {
				m.after(l, 0, rest)
			}
		}
	}
	for name, q := range m.state.queues {
		if l.serial = max(l.serial, q.Serial); len(q.roster.members) > 0 {
			l.sharers[name] = m.sharersOf(l, name, q)
			m.arrangeSweep(l, l.sharers[name])
		}
	}
}

// Close implements shard.Machine.
func (m *Machine) Close() error {
	m.Lead(0, false)
	m.timers.Wait()
	return nil
}

// after runs f later, without the lock, unless the term has ended by then. Close waits for it.
func (m *Machine) after(l *leaderState, d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		m.mu.Lock()
		if m.leader != l {
			m.mu.Unlock()
			return
		}
		m.timers.Add(1)
		m.mu.Unlock()
		defer m.timers.Done()
		f()
	})
}

// asLeader runs f under the lock, if this replica leads, and returns that term's state.
func (m *Machine) asLeader(f func(l *leaderState) error) (*leaderState, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leader == nil {
		return nil, errNotLeading
	}
	return m.leader, f(m.leader)
}

// propose commits a command to this shard.
func propose[Req, Reply any](ctx context.Context, m *Machine, op *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	return op.Call(ctx, m.env.Router, m.env.Spec.ID, req)
}

// Serve implements shard.Machine.
func (m *Machine) Serve(ctx context.Context, op shard.Code, req any) (any, error) {
	return requests.Serve(ctx, m, op, req)
}

// Stats counts what a replica holds, and what it has done as leader.
type Stats struct {
	Groups, Positions, Holes, Members int
	Commits, Acks, Rebalances         uint64
}

// Stats returns the replica's numbers.
func (m *Machine) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.stats
	s.Groups, s.Positions, s.Holes = len(m.state.groups), m.state.positionCount, m.state.holeCount
	if m.leader != nil {
		for _, g := range m.leader.live {
			s.Members += len(g.members)
		}
		for _, c := range m.leader.consumers {
			s.Members += len(c.members)
		}
		for _, c := range m.leader.sharers {
			s.Members += len(c.members)
		}
	}
	return s
}
