package node

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node/timekeeper"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
)

// catchUpWait bounds how long expiry may hold up the opening of a single node.
const catchUpWait = 2 * time.Second

func (n *Node) newClock() *timekeeper.Timekeeper {
	return timekeeper.New(timekeeper.Config{
		FS: n.cfg.FS, Dir: n.cfg.Dir, Clock: n.cfg.Clock, Log: n.log, Node: n.NodeID(), Member: n.Clustered(),
	})
}

// now reads the system clock, or the majority's if that disagrees.
func (n *Node) now() time.Time {
	wall, _ := n.clock.Read()
	return time.Unix(0, wall)
}

// ClockDoubt returns how far this node's system clock seems to be ahead, or zero if it is believed.
func (n *Node) ClockDoubt() time.Duration { return n.clock.Doubt() }

// startClock watches the system clock from now on. A single node first expires what is due,
// since it may be closed again before any timer fires.
func (n *Node) startClock() {
	n.every(timekeeper.UpdateEvery, "recording the time", func(context.Context) error { return n.clock.Update() })
	n.closers = append(n.closers, func() error {
		if err := n.clock.Close(); err != nil { // The next start only counts less time.
			n.log.Warn("the clock's history could not be saved", "error", err)
		}
		return nil
	})
	if n.Clustered() || !n.clock.MinutePassed() {
		return
	}
	ctx, cancel := context.WithTimeout(n.life, catchUpWait)
	defer cancel()
	for _, expire := range []func(context.Context) error{n.expireIDs, n.maintain} {
		if err := expire(ctx); ctx.Err() == nil {
			n.reporter("expiry")(err)
		}
	}
	for lane := range cleaner.Lanes {
		n.workers.Go(func() { n.reporter("compaction")(n.compact(n.life, lane, new(cleaner.Watcher))) })
	}
}

// countDowntime expires the IDs of a set's shard that are only old with this node's downtime added.
func (n *Node) countDowntime(ctx context.Context, v *meta.View, s *meta.IDSet, l LocalIDShard) error {
	now := l.Replica.Now()
	cutoff := n.clock.Cutoff(now, s.Window)
	if s.Window <= 0 || cutoff <= now.Add(-s.Window) || !l.Machine.Holds(cutoff) {
		return nil
	}
	_, err := idset.Tick.Call(ctx, n.router, l.Replica.Spec().ID, &idset.TickRequest{Settings: IDSettings(s), Key: v.Keys[0].Generation, Cutoff: cutoff})
	return n.ExplainIDs(s, err)
}
