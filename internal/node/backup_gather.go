package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/shard"
)

// A cluster's cut is the committed state of every shard at one instant. One replica of each shard
// is captured, and then every leader is asked, through a barrier, how far it has committed. If no
// shard has got past its capture, all were there when the last one was captured. Writes are paused
// only so that this proof can succeed: a pause that is missed or ends early costs another attempt.

const (
	// A pause lasts up to pauseFirst, and three times as long after each that was too short.
	pauseFirst = time.Second
	pauseMax   = 9 * time.Second
	// gatherAttempts allows for elections and moves, whose entries no pause holds back.
	gatherAttempts = 6
)

var (
	errMoving    = fault.New(fault.Busy, "leaders or replicas kept changing, so the backup found no consistent moment; try again")
	errPauseOver = fault.New(fault.Timeout, "the nodes took too long to fix the backup's moment; check their disks and load, and try again")
)

// backUpCluster is Backup for a cluster whose members can all take part.
func (n *Node) backUpCluster(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error {
	if !n.gathering.CompareAndSwap(0, NewToken()) {
		return errBackingUp
	}
	defer n.gathering.Store(0)
	for attempt, limit := 1, pauseFirst; ; attempt++ {
		if err := n.awaitLeaders(ctx); err != nil {
			return err
		}
		g := &gathering{n: n, token: NewToken(), base: base, limit: limit, leadersOnly: limit == pauseMax || attempt == gatherAttempts}
		n.gathering.Store(g.token)
		cut, err := g.run(ctx, send)
		if cut || !fault.Retriable(err) || ctx.Err() != nil || g.leadersOnly {
			return err
		}
		if errors.Is(err, errPauseOver) {
			limit *= 3
		}
		// Writes get at least as much time as they waited.
		if err := retry.Sleep(ctx, g.paused); err != nil {
			return err
		}
	}
}

// awaitLeaders keeps writes from being paused for a cut that could not succeed.
func (n *Node) awaitLeaders(ctx context.Context) (err error) {
	for giveUp := time.Now().Add(Patience); ; {
		brief, cancel := context.WithTimeout(ctx, Patience)
		_, err = n.committed(brief)
		cancel()
		if !fault.Retriable(err) || time.Now().After(giveUp) || retry.Sleep(ctx, 100*time.Millisecond) != nil {
			return err
		}
	}
}

// committed returns an index for every shard, which was not passed before the call.
func (n *Node) committed(ctx context.Context) (indexes, error) {
	v, err := n.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	led := map[shard.NodeID][]shard.ID{}
	for _, p := range v.SortedShards() {
		leader := n.driver.Leader(p.Spec.ID).Node
		if leader == 0 || !n.Alive(leader) {
			return nil, fault.New(fault.NoLeader, "%s has no leader, so no copy of it is known to be up to date; start a majority of nodes %v", p.Spec, p.Replicas)
		}
		led[leader] = append(led[leader], p.Spec.ID)
	}
	return gatherIndexes(ctx, slices.Sorted(maps.Keys(led)), func(ctx context.Context, node shard.NodeID) (*indexes, error) {
		applied, err := callNode(ctx, n, node, appliedOfLed, new(led[node]))
		at := indexes{}
		for i := 0; err == nil && i < len(*applied); i++ {
			at[led[node][i]] = (*applied)[i]
		}
		return &at, err
	})
}

// gatherIndexes asks nodes side by side, and returns the highest index that it got for each shard.
func gatherIndexes(ctx context.Context, nodes []shard.NodeID, ask func(context.Context, shard.NodeID) (*indexes, error)) (indexes, error) {
	var mu sync.Mutex
	all := indexes{}
	return all, fanout.Each(ctx, nodes, func(ctx context.Context, _ int, node shard.NodeID) error {
		some, err := ask(ctx, node)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for id, index := range *some {
			all[id] = max(all[id], index)
		}
		return nil
	})
}

// gathering is one attempt at a cluster's backup. It implements backup.Files.
type gathering struct {
	n           *Node
	token       uint64
	base        *backup.Base
	limit       time.Duration // of the pause
	leadersOnly bool          // in case a follower is what held up the earlier attempts

	live    []shard.NodeID
	refused map[shard.NodeID]error // the live nodes that could not be held
	sources map[shard.ID]shard.NodeID
	paused  time.Duration
}

// run reports whether it got a cut, after which send may have been called.
func (g *gathering) run(ctx context.Context, send func(backup.Chunk) error) (cut bool, err error) {
	n := g.n
	for _, member := range n.LiveNodes() {
		g.live = append(g.live, member.ID)
	}
	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer func() {
		cancel()
		helpers.Wait()
		tellAll(context.WithoutCancel(ctx), g, releaseHold, &g.token)
	}()
	helpers.Go(func() {
		for retry.Sleep(ctx, holdLease/6) == nil {
			tellAll(ctx, g, renewHold, &g.token)
		}
	})
	if err := g.holdAll(ctx); err != nil {
		return false, err
	}
	m := &backup.Manifest{Taken: n.now().UTC(), ClusterID: n.ClusterID(), NodeID: int32(n.NodeID()), Member: true}
	parts, err := g.cutPaused(ctx, &helpers)
	if err != nil {
		return false, err
	}
	whole := new(engine.Cut)
	for _, part := range parts {
		if <-part.done; part.err != nil {
			return false, part.err
		}
		whole.Shards = append(whole.Shards, part.cut.Shards...)
	}
	slices.SortFunc(whole.Shards, func(a, b engine.CutShard) int { return cmp.Compare(a.Saved.Spec.ID, b.Saved.Spec.ID) })
	if err := n.makeAlone(whole); err != nil {
		return false, err
	}
	m.Format, m.Sources = n.driver.Rules(), maps.Clone(g.sources)
	maps.DeleteFunc(m.Sources, func(_ shard.ID, node shard.NodeID) bool { return node == n.NodeID() })
	return true, backup.Send(ctx, g, whole, m, g.base, send)
}

// tellAll reaches what nodes it can. Whatever it starts also ends by itself.
func tellAll[Req, Reply any](ctx context.Context, g *gathering, m *shard.Message[Req, Reply], req *Req) {
	ctx, cancel := context.WithTimeout(ctx, holdLease/6)
	defer cancel()
	_ = fanout.Each(ctx, g.live, func(ctx context.Context, _ int, node shard.NodeID) error {
		_, err := callNode(ctx, g.n, node, m, req)
		return err
	})
}

// holdAll goes in the order of the IDs, so that one of two rival backups gets every node.
func (g *gathering) holdAll(ctx context.Context) error {
	g.refused = map[shard.NodeID]error{}
	for _, node := range g.live {
		_, err := callNode(ctx, g.n, node, holdMember, &holdRequest{Token: g.token, By: g.n.NodeID()})
		if errors.Is(err, fault.PolicyViolation) {
			return err
		}
		g.refused[node] = err
	}
	return nil
}

// source picks a replica that keeps up. The earlier backup's has the most bytes in common with it.
func (g *gathering) source(p *meta.Placement) (shard.NodeID, error) {
	lead := g.n.driver.Leader(p.Spec.ID)
	wanted := []shard.NodeID{g.n.NodeID(), lead.Node}
	if g.leadersOnly {
		wanted = wanted[1:]
	} else if g.base != nil {
		wanted = slices.Insert(wanted, 0, g.base.Shards[p.Spec.ID].Node)
	}
	for _, node := range append(wanted, lead.InSync...) {
		keepsUp := node == lead.Node || slices.Contains(lead.InSync, node) || slices.Contains(lead.Following, node)
		if keepsUp && slices.Contains(g.live, node) && g.refused[node] == nil {
			return node, nil
		}
	}
	return 0, cmp.Or(g.refused[lead.Node], error(errMoving))
}

// part is one node's share of a cut.
type part struct {
	done chan struct{}
	cut  engine.Cut
	err  error
}

// cutPaused returns once the shards' states are fixed and proved. The parts follow, from helpers.
func (g *gathering) cutPaused(ctx context.Context, helpers *sync.WaitGroup) (parts []*part, err error) {
	n, began := g.n, time.Now()
	paused, cancel := context.WithTimeout(ctx, g.limit)
	defer func() {
		if err != nil && paused.Err() != nil && ctx.Err() == nil {
			err = errPauseOver
		}
		cancel()
		g.paused = time.Since(began)
		tellAll(context.WithoutCancel(ctx), g, pauseWrites, &pauseWritesRequest{By: n.NodeID()})
	}()
	// A node that is missed either leads nothing, or fails the proof.
	rest, _ := gatherIndexes(paused, g.live, func(ctx context.Context, node shard.NodeID) (*indexes, error) {
		return callNode(ctx, n, node, pauseWrites, &pauseWritesRequest{By: n.NodeID(), Limit: g.limit})
	})
	goals, err := g.plan(paused, rest)
	if err != nil {
		return nil, err
	}
	nodes := slices.Sorted(maps.Keys(goals))
	for _, node := range nodes {
		p := &part{done: make(chan struct{})}
		parts = append(parts, p)
		helpers.Go(func() {
			defer close(p.done)
			p.err = g.fetchCut(ctx, node, goals[node], &p.cut)
		})
	}
	captured, err := gatherIndexes(paused, nodes, func(ctx context.Context, node shard.NodeID) (*indexes, error) {
		return callNode(ctx, n, node, awaitCaptured, &g.token)
	})
	if err != nil {
		return nil, err
	}
	now, err := n.committed(paused)
	if err == nil && !maps.Equal(now, captured) {
		err = errMoving
	}
	return parts, err
}

// plan gives each shard to a node.
func (g *gathering) plan(ctx context.Context, rest indexes) (map[shard.NodeID]indexes, error) {
	v, err := g.n.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	g.sources = map[shard.ID]shard.NodeID{}
	goals := map[shard.NodeID]indexes{}
	for _, p := range v.SortedShards() {
		node, err := g.source(p)
		if err != nil {
			return nil, err
		}
		if goals[node] == nil {
			goals[node] = indexes{}
		}
		g.sources[p.Spec.ID], goals[node][p.Spec.ID] = node, rest[p.Spec.ID]
	}
	return goals, nil
}

func (g *gathering) fetchCut(ctx context.Context, node shard.NodeID, goals indexes, cut *engine.Cut) error {
	size, err := callNode(ctx, g.n, node, cutHeld, &cutRequest{Token: g.token, Goals: goals, Within: g.limit})
	if err != nil {
		return err
	}
	encoded := make([]byte, 0, *size)
	for int64(len(encoded)) < *size {
		data, err := callNode(ctx, g.n, node, readHeld, &heldRange{Token: g.token, Offset: int64(len(encoded))})
		if err != nil {
			return err
		}
		encoded = append(encoded, *data...)
	}
	return shard.Unmarshal(encoded, cut)
}

func (g *gathering) Sum(ctx context.Context, of shard.ID, name string, size int64) (backup.Sum, error) {
	sum, err := callNode(ctx, g.n, g.sources[of], sumHeld, &heldRange{Token: g.token, Name: name, Size: size})
	if err != nil {
		return backup.Sum{}, fmt.Errorf("compare %s: %w", name, err)
	}
	return *sum, nil
}

func (g *gathering) Read(ctx context.Context, of shard.ID, name string, offset, size int64) ([]byte, error) {
	data, err := callNode(ctx, g.n, g.sources[of], readHeld, &heldRange{Token: g.token, Name: name, Offset: offset, Size: size})
	if err != nil {
		return nil, fmt.Errorf("copy %s: %w", name, err)
	}
	return *data, nil
}
