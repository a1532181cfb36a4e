package idset

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Machine is one shard of an ID set.
type Machine struct {
	env   shard.Env
	store *idstore.Store

	mu       sync.Mutex
	now      shard.Time // of the last entry
	settings Settings
	counts   Counts
	locks    lockTable
}

// Factory makes shards whose tables share pool's budget.
func Factory(pool *idstore.Pool) shard.Factory {
	return func(env shard.Env) (shard.Machine, error) {
		return &Machine{env: env, store: idstore.New(env, pool)}, nil
	}
}

const stateVersion = 1

// state follows the version byte in a checkpoint.
type state struct {
	Now      shard.Time `cbor:"1,keyasint"`
	Settings Settings   `cbor:"2,keyasint"`
	Counts   Counts     `cbor:"3,keyasint"`
	Grants   []*grant   `cbor:"4,keyasint,omitempty"`
	Store    []byte     `cbor:"5,keyasint"`
}

// Restore implements shard.Machine.
func (m *Machine) Restore(data []byte) error {
	var st state
	if len(data) > 0 {
		if data[0] != stateVersion {
			return fault.New(fault.NewerFormat, "ID set %q has format version %d, and this release reads %d; upgrade oncelog", m.env.Spec.Name, data[0], stateVersion)
		}
		if err := shard.Unmarshal(data[1:], &st); err != nil {
			return fault.New(fault.Damaged, "the checkpoint of ID set %q cannot be decoded: %v", m.env.Spec.Name, err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now, m.settings, m.counts, m.locks = st.Now, st.Settings, st.Counts, lockTable{}
	for _, g := range st.Grants {
		if g == nil || !m.restoreGrant(g) {
			return fault.New(fault.Damaged, "the checkpoint of ID set %q holds a malformed lock", m.env.Spec.Name)
		}
	}
	m.locks.tidy()
	m.locks.expire(m.now)
	return m.store.Restore(st.Store)
}

func (m *Machine) restoreGrant(g *grant) (ok bool) {
	ids := g.IDs
	g.IDs = make([]byte, 0, len(ids))
	m.locks.open(g)
	for id := range slices.Chunk(ids, idstore.FingerprintBytes) {
		if len(id) < idstore.FingerprintBytes || m.locks.byID.get(idstore.ReadFingerprint(id)) != nil {
			return false
		}
		m.locks.take(g, idstore.ReadFingerprint(id))
	}
	return true
}

// Checkpoint implements shard.Machine.
func (m *Machine) Checkpoint() (*shard.Checkpoint, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	store, err := m.store.Checkpoint()
	if err != nil {
		return nil, err
	}
	if m.locks.byID.locks == 0 {
		m.locks.byID = index{} // A quiet shard holds no table.
	}
	st := state{Now: m.now, Settings: m.settings, Counts: m.counts, Grants: m.locks.snapshot()}
	return &shard.Checkpoint{Files: store.Files, Done: store.Done, Sync: func() (_ []byte, err error) {
		if st.Store, err = store.Sync(); err != nil {
			return nil, err
		}
		slices.SortFunc(st.Grants, compareGrants)
		body, err := shard.Marshal(&st)
		return append([]byte{stateVersion}, body...), err
	}}, nil
}

// Serve implements shard.Machine.
func (m *Machine) Serve(ctx context.Context, op shard.Code, req any) (any, error) {
	return requests.Serve(ctx, m, op, req)
}

func (m *Machine) query(_ context.Context, req *Request) (*Reply, error) {
	return m.check(req, m.env.Self.Now())
}

func (m *Machine) describe(context.Context, *shard.None) (*Stats, error) {
	return new(m.Stats(m.env.Self.Now())), nil
}

func (m *Machine) check(req *Request, now shard.Time) (*Reply, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.store.CheckKeys(req.IDs); err != nil {
		return nil, err
	}
	now = max(now, m.now)
	verdicts, err := m.store.LookupAt(req.IDs, m.settings.mark(now), nil)
	if err != nil {
		return nil, err
	}
	reply := &Reply{Statuses: make([]Status, len(verdicts))}
	for i, verdict := range verdicts {
		reply.Statuses[i], _, _ = m.status(req, i, verdict, now)
	}
	return reply, nil
}

// Stats returns the shard's figures at now, a reading of its clock.
func (m *Machine) Stats(now shard.Time) Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	now = max(now, m.now)
	stats := Stats{Store: m.store.Stats(), Counts: m.counts}
	stats.Store.MemoryBytes += m.locks.bytes()
	if stats.Store.Oldest != 0 {
		stats.OldestAge = min(max(time.Duration(now-stats.Store.Oldest), 0), m.settings.Window)
	}
	for _, g := range m.locks.grants() {
		stats.Store.OldestKey = idstore.Earlier(stats.Store.OldestKey, g.Generation)
		if g.liveAt(now) {
			stats.Locks += g.held
		}
	}
	return stats
}

// Due reports whether a Tick at now would bring new settings, or lead to memory or disk being freed.
func (m *Machine) Due(now shard.Time, settings Settings) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	longAgo := now.Add(-RetakenWithin)
	return settings.Version > m.settings.Version || m.locks.live.due(longAgo) || m.locks.lapsed.due(longAgo) ||
		m.store.Due(m.settings.mark(now))
}

// Holds reports whether a Tick with this Cutoff may expire an ID.
func (m *Machine) Holds(cutoff shard.Time) bool { return m.store.Holds(cutoff) }

// GarbageBytes returns the disk that a checkpoint would free.
func (m *Machine) GarbageBytes() int64 { return m.store.Stats().GarbageBytes }

// Flush implements shard.Machine. Entries are committed before they are applied, so nothing is held back.
func (*Machine) Flush() error { return nil }

// Lead implements shard.Machine. A shard has no timer: the broker asks whether a Tick is Due.
func (*Machine) Lead(uint64, bool) {}

// Close implements shard.Machine.
func (m *Machine) Close() error { return m.store.Close() }
