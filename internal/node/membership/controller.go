package membership

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	stepEvery   = 50 * time.Millisecond
	stepTimeout = 10 * time.Second
	// lonelyAfter is how long a member goes without a metadata leader before it asks the
	// others whether it still is one.
	lonelyAfter = 3 * time.Second
	// settleTime is how long the members must stay the same before replicas move, so that
	// nodes started together are planned for together.
	settleTime = time.Second
	// planEvery spaces the searches for moves while only topics change.
	planEvery = 2 * time.Second
	// warnEvery spaces the warnings of a node that is out of step.
	warnEvery = 30 * time.Second
	// movesMax is how many shards are moved at once.
	movesMax = 16
)

// controller is the state of a Member's loop, all of which may be lost.
type controller struct {
	*Member
	local *node.Node

	lastLed   time.Time // when the metadata last had a leader
	lastAsk   time.Time
	byFlags   bool // the last knock dialled the founders where the flags put them
	alive     []shard.NodeID
	aliveAt   time.Time  // when alive last changed
	planned   *meta.View // needs no move while alive stays the same
	plannedAt time.Time
	defaults  uint64 // the term in which this node's defaults were published
	// published is set once that has been done with every node on shard.Rules2.
	published bool
}

func (m *Member) run(ctx context.Context, local *node.Node) {
	c := &controller{Member: m, local: local, lastLed: time.Now()}
	if m.cfg.Join != "" && m.introduced == nil {
		m.running.Go(func() {
			if err := m.checkJoin(ctx, local); err != nil {
				m.fail(err)
			}
		})
	}
	ticker := time.NewTicker(stepEvery)
	defer ticker.Stop()
	var logged time.Time
	for {
		err := c.step(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, fault.NodeRemoved), errors.Is(err, fault.NewerFormat):
			m.fail(err)
			return
		case err != nil && time.Since(logged) > warnEvery && (refused(err) || time.Since(c.lastLed) > lonelyAfter):
			logged = time.Now()
			m.cfg.Log.Warn("this node is out of step with the cluster", "error", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (m *Member) fail(err error) {
	select {
	case m.failed <- err:
	default:
	}
}

func (c *controller) step(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	v, leader := c.local.View(), c.raft.Leader(shard.MetaID)
	if leader.Node != 0 {
		c.lastLed = time.Now()
	}
	leading, upgraded := leader.Node == c.self.ID, c.raft.Rules() >= shard.Rules2
	switch {
	case !v.Ready() && leading:
		return c.bootstrap(ctx)
	case !v.Ready() && !c.founding, v.Ready() && v.Nodes[c.self.ID] == nil, time.Since(c.lastLed) > lonelyAfter:
		return c.knock(ctx, v)
	case v.Ready() && c.raft.Replica(shard.MetaID) == nil:
		// One that was removed while it was down loses its copy before that can show the removal.
		return c.knock(ctx, v)
	case !v.Ready() || leader.Node == 0:
		return nil
	case !v.Registered(&c.self):
		return node.Command(ctx, c.local, meta.Register, new(c.self))
	case leading && c.offerRules():
		return c.raiseRules(ctx)
	// Each node publishes its defaults once. While older nodes remain, which replace
	// them all whenever they lead, each new leader does.
	case upgraded && !c.published, !upgraded && leading && c.defaults != leader.Term:
		err := c.local.PublishDefaults(ctx)
		if !fault.Retriable(err) {
			c.defaults, c.published = leader.Term, upgraded // Defaults that are refused must not hold up the moves.
		}
		return err
	case !leading:
		return nil
	}
	return c.place(ctx, v)
}

func (c *controller) bootstrap(ctx context.Context) error {
	nodes := []meta.Node{c.self}
	for _, id := range slices.Sorted(maps.Keys(c.cfg.Founders)) {
		if id == c.self.ID {
			continue
		}
		disk := c.raft.PeerDisk(id)
		if disk == 0 {
			return fault.New(fault.NoLeader, "waiting for node %d", id)
		}
		nodes = append(nodes, meta.Node{ID: id, Peer: c.cfg.Founders[id], Disk: disk})
	}
	rules := c.raft.Rules()
	if c.offerRules() {
		rules++ // Every founder has at least the next version, and this entry brings it into force.
	} else if c.foundersHaveNewerRules() {
		return fault.New(fault.NoLeader, "waiting for the metadata's first entries")
	}
	return c.local.Bootstrap(ctx, nodes, rules)
}

// knock asks the other members to register this node, which may be new, moved or removed.
func (c *controller) knock(ctx context.Context, v *meta.View) error {
	if time.Since(c.lastAsk) < time.Second {
		return nil
	}
	c.lastAsk = time.Now()
	if v.Ready() && len(c.cfg.Founders) > 0 {
		// If most nodes have moved at once, only the flags say where to, and no majority can
		// record it. The flags may be the stale ones instead, so each is tried in turn.
		peers := peersOf(v)
		c.byFlags = !c.byFlags
		for id, address := range c.cfg.Founders {
			if c.byFlags && peers[id] != "" {
				peers[id] = address
			}
		}
		c.raft.SetPeers(peers)
	}
	reply, err := c.ask(ctx, c.seeds(v), &joinRequest{ClusterID: c.local.ClusterID(), Node: c.self})
	if err == nil {
		c.raft.SetPeers(reply.Peers)
	}
	return err
}

// checkJoin refuses to run on when --join leads to another cluster than the directory's.
// A seed that does not answer proves nothing.
func (m *Member) checkJoin(ctx context.Context, local *node.Node) error {
	reply, err := m.ask(ctx, m.seeds(nil), &joinRequest{})
	if err == nil && reply.ClusterID != local.ClusterID() {
		return fault.New(fault.PolicyViolation, "%s belongs to cluster %s, and --join %s leads to cluster %s; "+
			"to join that one, start on an empty directory", m.cfg.Dir, local.ClusterID(), m.cfg.Join, reply.ClusterID)
	}
	return nil
}

// place records the moves that have ended, and starts the next.
func (c *controller) place(ctx context.Context, v *meta.View) error {
	var alive []shard.NodeID
	for _, n := range c.local.LiveNodes() {
		alive = append(alive, n.ID)
	}
	if !slices.Equal(alive, c.alive) {
		c.alive, c.aliveAt, c.planned = alive, time.Now(), nil
	}
	var ended []meta.Move
	for _, p := range v.Moving() {
		if p.Arrived(c.raft.Group(p.Spec.ID).Voters, c.local.Alive) {
			ended = append(ended, meta.Move{Shard: p.Spec.ID, To: p.Target})
		}
	}
	if len(ended) > 0 {
		c.planned = nil
		return node.Command(ctx, c.local, meta.FinishMoves, &meta.Moves{Moves: ended})
	}
	if time.Since(c.aliveAt) < settleTime || !c.planIsDue(v) {
		return nil
	}
	if moves := v.Plan(c.local.Alive, movesMax); len(moves) > 0 {
		c.planned = nil
		return node.Command(ctx, c.local, meta.Rebalance, &meta.Moves{Moves: moves})
	}
	c.planned, c.plannedAt = v, time.Now()
	return nil
}

// planIsDue reports whether to look for moves. That visits every shard, so a run of changes to
// topics is looked at only every planEvery.
func (c *controller) planIsDue(v *meta.View) bool {
	return c.planned == nil || !maps.Equal(v.Nodes, c.planned.Nodes) || v != c.planned && time.Since(c.plannedAt) >= planEvery
}
