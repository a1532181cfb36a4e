package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// Until every member has version 2 of the rules, a backup is of one that holds every shard.
//
// A member's replicas lag their leaders by different amounts, so no moment of its own is a
// moment of the cluster. Two conditions make its cut consistent all the same:
//
//   - The transaction coordinators stand still, and every other shard is cut after catching up
//     with its leader. So the participants have all that the coordinators' copies rely on, and
//     nothing that those would not send again.
//   - Groups are cut before partitions catch up, so no position lies past its log's end.

var (
	pauseTxns     = shard.Define[pauseRequest, shard.None](0x0603, shard.ModeRequest, "node.pauseTxns")
	appliedOfLed  = shard.Define[[]shard.ID, []uint64](0x0604, shard.ModeRequest, "node.appliedOfLed")
	errTxnsMoving = fault.New(fault.Busy, "transactions could not be paused for long enough to take a consistent backup; try again")
)

const (
	// txnPauseMax ends a pause whose backup has died.
	txnPauseMax = 10 * time.Second
	cutAttempts = 3
)

// cutMember returns a consistent cut of the whole cluster, in the form of a single node's.
func (n *Node) cutMember(ctx context.Context, linkDir string) (cut *engine.Cut, err error) {
	v, err := n.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	// Both shorten the pause.
	if _, err := n.catchUp(ctx, v.Shards.Keys()); err != nil {
		return nil, err
	}
	if err := n.driver.Checkpoint(ctx); err != nil {
		return nil, err
	}
	for range cutAttempts {
		if cut, err = n.cutPaused(ctx, linkDir); err == nil {
			return cut, n.makeAlone(cut)
		}
		if !fault.Retriable(err) || ctx.Err() != nil || n.removeBackupLinks() != nil {
			break
		}
	}
	return nil, err
}

func (n *Node) cutPaused(ctx context.Context, linkDir string) (*engine.Cut, error) {
	v := n.View()
	n.tellPause(ctx, true)
	defer n.tellPause(context.WithoutCancel(ctx), false)
	paused, err := n.catchUp(ctx, v.Txns)
	if err == nil {
		_, err = n.catchUp(ctx, v.Groups)
	}
	if err != nil {
		return nil, err
	}
	groups, err := n.driver.CutShards(ctx, "", v.Groups, func(map[shard.ID]uint64) {})
	if err == nil {
		_, err = n.catchUp(ctx, n.View().Shards.Keys())
	}
	if err != nil {
		return nil, err
	}
	cut, err := n.driver.Cut(ctx, linkDir)
	if err != nil {
		return nil, err
	}
	for i := range cut.Shards {
		for _, earlier := range groups.Shards {
			if earlier.Saved.Spec.ID == cut.Shards[i].Saved.Spec.ID {
				cut.Shards[i].Saved = earlier.Saved
			}
		}
	}
	// The pause is only an aid. This is the proof that the coordinators stood still.
	now, err := n.catchUp(ctx, v.Txns)
	if err == nil && !maps.Equal(paused, now) {
		err = errTxnsMoving
	}
	return cut, err
}

// catchUp returns once this node has applied all that each shard's leader had when asked,
// and how far that was.
func (n *Node) catchUp(ctx context.Context, ids []shard.ID) (map[shard.ID]uint64, error) {
	byLeader := map[shard.NodeID][]shard.ID{}
	for _, id := range ids {
		leader := n.driver.Leader(id).Node
		if p := n.View().Shards.Get(id); p == nil {
			continue
		} else if !slices.Contains(p.Replicas, n.NodeID()) && n.driver.Replica(id) == nil {
			return nil, n.errNotHosted(p.Spec)
		} else if !await(ctx, Patience, func() bool { leader = n.driver.Leader(id).Node; return leader != 0 }) {
			return nil, fault.New(fault.NoLeader, "%s has no leader, so this node cannot tell whether its copy is up to date", p.Spec)
		}
		byLeader[leader] = append(byLeader[leader], id)
	}
	goals := map[shard.ID]uint64{}
	for leader, led := range byLeader {
		applied, err := callNode(ctx, n, leader, appliedOfLed, &led)
		if err != nil {
			return nil, err
		}
		for i, id := range led {
			goals[id] = (*applied)[i]
		}
	}
	for id, goal := range goals {
		reached := func() bool {
			r := n.driver.Replica(id)
			return r != nil && r.Status().Applied >= goal || n.View().Removed(id)
		}
		if !await(ctx, Patience, reached) {
			return nil, fault.New(fault.Timeout, "node %d is too far behind the leader of shard %d; try again, or back up another node", n.NodeID(), id)
		}
	}
	return goals, nil
}

func (n *Node) appliedOfLed(ctx context.Context, ids *[]shard.ID) (*[]uint64, error) {
	applied := make([]uint64, len(*ids))
	return &applied, fanout.Each(ctx, *ids, func(ctx context.Context, i int, id shard.ID) error {
		r := n.driver.Replica(id)
		if r == nil {
			return fault.New(fault.NotLeader, "node %d no longer holds shard %d", n.NodeID(), id)
		}
		err := r.Barrier(ctx)
		applied[i] = r.Status().Applied
		return err
	})
}

func (n *Node) errNotHosted(spec shard.Spec) error {
	return fault.New(fault.PolicyViolation, "node %d has no copy of %s, so its backup would lack it; "+
		"until every node is upgraded, back up one that holds every shard; if the shard is new, try again", n.NodeID(), spec)
}

// makeAlone turns a member's cut into a single node's, which can be restored without the others.
func (n *Node) makeAlone(cut *engine.Cut) (err error) {
	hosted := map[shard.ID]*engine.Saved{}
	for i := range cut.Shards {
		if saved := &cut.Shards[i].Saved; saved.Index > 0 {
			hosted[saved.Spec.ID] = saved
		}
	}
	wanted := []shard.Spec{meta.Spec}
	if saved := hosted[shard.MetaID]; saved != nil {
		saved.State, wanted, err = meta.Alone(saved.State, n.NodeID())
	}
	if i := slices.IndexFunc(wanted, func(s shard.Spec) bool { return hosted[s.ID] == nil }); i >= 0 {
		return errors.Join(err, n.errNotHosted(wanted[i]))
	}
	return err
}

type pauseRequest struct {
	For   shard.NodeID `cbor:"1,keyasint"` // the node that is being backed up
	Pause bool         `cbor:"2,keyasint"`
}

// tellPause reaches what nodes it can. One that it misses either leads no coordinator, or fails the proof.
func (n *Node) tellPause(ctx context.Context, pause bool) {
	ctx, cancel := context.WithTimeout(ctx, txnPauseMax/4)
	defer cancel()
	_ = fanout.Each(ctx, n.LiveNodes(), func(ctx context.Context, _ int, member *meta.Node) error {
		_, err := callNode(ctx, n, member.ID, pauseTxns, &pauseRequest{For: n.NodeID(), Pause: pause})
		return err
	})
}

// txnPause holds back the entries of the coordinators that this node leads.
type txnPause struct {
	active   atomic.Bool // spares the usual case the lock
	inFlight atomic.Int64
	mu       sync.Mutex
	until    map[shard.NodeID]time.Time
}

// update records a request, if there is one, and reports whether any pause still holds.
func (p *txnPause) update(req *pauseRequest) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if req != nil {
		if p.until == nil {
			p.until = map[shard.NodeID]time.Time{}
		}
		if p.until[req.For] = now; req.Pause {
			p.until[req.For] = now.Add(txnPauseMax)
		}
	}
	maps.DeleteFunc(p.until, func(_ shard.NodeID, until time.Time) bool { return !now.Before(until) })
	p.active.Store(len(p.until) > 0)
	return len(p.until) > 0
}

func (n *Node) pauseTxns(ctx context.Context, req *pauseRequest) (*shard.None, error) {
	n.txnPause.update(req)
	if req.Pause {
		await(ctx, txnPauseMax, func() bool { return n.txnPause.inFlight.Load() == 0 })
	}
	return &shard.None{}, nil
}

// pausable has a coordinator's own entries wait while transactions are paused.
func (n *Node) pausable(factory shard.Factory) shard.Factory {
	if !n.Clustered() {
		return factory
	}
	return func(env shard.Env) (shard.Machine, error) {
		env.Router = pausingRouter{env.Router, &n.txnPause, env.Spec.ID}
		return factory(env)
	}
}

type pausingRouter struct {
	shard.Router
	pause *txnPause
	self  shard.ID
}

func (r pausingRouter) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	if to != r.self {
		return r.Router.Send(ctx, to, op, req)
	}
	for r.pause.active.Load() && r.pause.update(nil) {
		if err := retry.Sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
	r.pause.inFlight.Add(1)
	defer r.pause.inFlight.Add(-1)
	return r.Router.Send(ctx, to, op, req)
}
