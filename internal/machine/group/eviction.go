package group

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// evictedPositionsMax bounds the positions that one request may make room for.
	evictedPositionsMax = 100_000
	// idleScanPause keeps a shard with nothing to evict from searching for every request that it refuses.
	idleScanPause = time.Second
)

// noRoomError refuses a write until the shard has given up a group, and at least so many positions.
type noRoomError struct {
	error
	positions int
}

func (e noRoomError) Unwrap() error { return e.error }

// idleGroup is a group that has not been used since a time.
type idleGroup struct {
	Name  string     `cbor:"1,keyasint"`
	Since shard.Time `cbor:"2,keyasint"`
}

// evictCommand removes each of the listed groups that is still idle.
type evictCommand struct {
	Groups []idleGroup `cbor:"1,keyasint"`
}

type evictResult struct {
	Evicted []idleGroup `cbor:"1,keyasint"`
}

// lastUsed is when a group's members or positions last changed.
func (g *group) lastUsed() shard.Time {
	last := g.membership.Clock
	for _, p := range g.positions {
		last = max(last, p.Clock)
	}
	return last
}

// stillIdle reports whether a group has no members, and has not been used since it was found idle.
func (s *state) stillIdle(idle idleGroup) bool {
	g := s.groups[idle.Name]
	return g != nil && g.memberCount() == 0 && g.lastUsed() == idle.Since
}

func (s *state) evict(e *shard.Entry, c *evictCommand) (*evictResult, error) {
	result, staged := &evictResult{}, s.stagedGroups()
	for _, idle := range c.Groups {
		if !s.stillIdle(idle) || staged[idle.Name] {
			continue
		}
		if _, err := s.deleteGroup(e, &Name{Group: idle.Name}); err == nil {
			result.Evicted = append(result.Evicted, idle)
		}
	}
	return result, nil
}

// withRoom runs a write for a group. While the shard is too full for it, the longest idle groups go.
func withRoom[Reply any](ctx context.Context, m *Machine, name string, write func() (*Reply, error)) (*Reply, error) {
	for {
		reply, refusal := write()
		full, ok := errors.AsType[noRoomError](refusal)
		if !ok || full.positions > evictedPositionsMax || m.env.Router.Rules() < evictOp.FirstRules() {
			return reply, refusal
		}
		var c evictCommand
		_, err := m.asLeader(func(l *leaderState) error {
			c.Groups = m.longestIdle(l, name, full.positions)
			return nil
		})
		if err != nil || len(c.Groups) == 0 {
			return nil, cmp.Or(err, refusal)
		}
		result, err := propose(ctx, m, evictOp, &c)
		if err != nil {
			return nil, err
		}
		for _, g := range result.Evicted {
			m.env.Log.Warn("the coordinator is full, so it forgot its longest idle group", "group", g.Name,
				"idle", time.Duration(m.env.Self.Now()-g.Since).Round(time.Second), "for", name)
		}
	}
}

// longestIdle takes groups from the idle queue until it has at least one, and they have the given
// number of positions. If it cannot, it returns none. It never takes needy, which wants the room.
func (m *Machine) longestIdle(l *leaderState, needy string, positions int) (taken []idleGroup) {
	staged := m.state.stagedGroups()
	mayGo := func(idle idleGroup) bool {
		return idle.Name != needy && !l.awake(idle.Name) && !staged[idle.Name] && m.state.stillIdle(idle) && !m.protects(idle.Name)
	}
	take := func() (freed int) {
		for taken = nil; len(l.idle) > 0 && (taken == nil || freed < positions); l.idle = l.idle[1:] {
			if idle := l.idle[0]; mayGo(idle) {
				taken, freed = append(taken, idle), freed+len(m.state.groups[idle.Name].positions)
			}
		}
		return freed
	}
	if freed := take(); taken != nil && freed >= positions {
		return taken
	}
	now := m.env.Self.Now()
	if now < l.nextIdleScan {
		return nil
	}
	for name, g := range m.state.groups {
		l.idle = append(l.idle, idleGroup{Name: name, Since: g.lastUsed()})
	}
	slices.SortFunc(l.idle, func(a, b idleGroup) int { return cmp.Compare(a.Since, b.Since) })
	if freed := take(); taken != nil && freed >= positions {
		return taken
	}
	l.nextIdleScan = now.Add(idleScanPause)
	return nil
}

// protects reports whether retention waits for any of a group's positions.
func (m *Machine) protects(name string) bool {
	for _, p := range m.state.groups[name].positions {
		if m.cfg.Partitions.Standing(name, p.At.Partition) == Protecting {
			return true
		}
	}
	return false
}
