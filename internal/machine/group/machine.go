package group

import (
	"context"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// Machine is one group shard.
type Machine struct {
	env shard.Env
	cfg Config

	timers sync.WaitGroup // callbacks that are running

	mu    sync.Mutex
	state state
	reign *reign // nil unless leading
	stats Stats  // only the counters
}

// reign is what a leader knows beyond the replicated state, for one term.
type reign struct {
	term   uint64
	ctx    context.Context // ends with the term
	cancel context.CancelFunc

	live    map[string]*liveGroup
	intents map[*intent]struct{}
	waiting map[ticket]chan<- answer
	serial  uint64 // numbers tickets and saves
	expiry  *time.Timer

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
	if old := m.reign; old != nil {
		m.reign = nil
		old.cancel()
		old.expiry.Stop()
		for _, g := range old.live {
			g.disarm()
		}
	}
	if !leading {
		return
	}
	r := &reign{term: term, live: map[string]*liveGroup{}, intents: map[*intent]struct{}{}, waiting: map[ticket]chan<- answer{}}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	m.reign = r
	r.expiry = m.after(r, m.cfg.ExpiryInterval, func() { m.expire(r) })
	for name, g := range m.state.groups {
		r.serial = max(r.serial, g.membership.Serial) // A single node keeps its term through a restart.
		if len(g.membership.Members) > 0 {
			r.live[name] = &liveGroup{roster: newRoster(name, &m.cfg, m.env.Self.Now(), g.membership)}
			m.arm(r, r.live[name])
		}
	}
}

// Close implements shard.Machine.
func (m *Machine) Close() error {
	m.Lead(0, false)
	m.timers.Wait()
	return nil
}

// after runs f later, without the lock, unless the reign has ended by then. Close waits for it.
func (m *Machine) after(r *reign, d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		m.mu.Lock()
		if m.reign != r {
			m.mu.Unlock()
			return
		}
		m.timers.Add(1)
		m.mu.Unlock()
		defer m.timers.Done()
		f()
	})
}

// asLeader runs f under the lock, if this replica leads, and returns the reign that it ran in.
func (m *Machine) asLeader(f func(r *reign) error) (*reign, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reign == nil {
		return nil, errNotLeading
	}
	return m.reign, f(m.reign)
}

// propose commits a command to this shard.
func propose[Req, Reply any](ctx context.Context, m *Machine, op *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	return op.Call(ctx, m.env.Router, m.env.Spec.ID, req)
}

// Serve implements shard.Machine.
func (m *Machine) Serve(ctx context.Context, op shard.Code, req any) (any, error) {
	switch op {
	case Heartbeat.Code():
		return serve(ctx, req, m.heartbeat)
	case Commit.Code():
		return serve(ctx, req, m.commit)
	case Ack.Code():
		return serve(ctx, req, m.ack)
	case Unacked.Code():
		return serve(ctx, req, m.unacked)
	case Join.Code():
		return serve(ctx, req, m.join)
	case Sync.Code():
		return serve(ctx, req, m.sync)
	case Leave.Code():
		return serve(ctx, req, m.leave)
	case Open.Code():
		return serve(ctx, req, m.open)
	case Seek.Code():
		return serve(ctx, req, m.seek)
	case Fetch.Code():
		return serve(ctx, req, m.fetch)
	case Describe.Code():
		return serve(ctx, req, m.describe)
	case List.Code():
		return serve(ctx, req, m.list)
	case Positions.Code():
		return serve(ctx, req, m.positions)
	case Delete.Code():
		return serve(ctx, req, m.delete)
	case DeleteOffsets.Code():
		return serve(ctx, req, m.deleteOffsets)
	}
	return nil, fault.New(fault.Unsupported, "a group shard does not take request %#x", uint16(op))
}

func serve[Req, Reply any](ctx context.Context, req any, f func(context.Context, *Req) (*Reply, error)) (any, error) {
	typed, ok := req.(*Req)
	if !ok {
		return nil, fault.New(fault.Internal, "a group shard was sent a %T for a %T", req, typed)
	}
	reply, err := f(ctx, typed)
	if err != nil {
		return nil, err
	}
	return reply, nil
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
	if m.reign != nil {
		for _, g := range m.reign.live {
			s.Members += len(g.members)
		}
	}
	return s
}
