package broker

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

func (b *Broker) newClock() *timekeeper.Timekeeper {
	return timekeeper.New(timekeeper.Config{
		FS: b.cfg.FS, Dir: b.cfg.Dir, Clock: b.cfg.Clock, Log: b.log, Node: b.NodeID(), Member: b.Clustered(),
	})
}

// now reads the system clock, or the majority's if that disagrees.
func (b *Broker) now() time.Time {
	wall, _ := b.clock.Read()
	return time.Unix(0, wall)
}

// ClockDoubt returns how far this node's system clock seems to be ahead, or zero if it is believed.
func (b *Broker) ClockDoubt() time.Duration { return b.clock.Doubt() }

// startClock watches the system clock from now on. A single node first expires what is due,
// since it may be closed again before any timer fires.
func (b *Broker) startClock() {
	b.every(timekeeper.TendEvery, "recording the time", func(context.Context) error { return b.clock.Tend() })
	b.closers = append(b.closers, func() error {
		if err := b.clock.Close(); err != nil { // The next start only counts less time.
			b.log.Warn("the clock's history could not be saved", "error", err)
		}
		return nil
	})
	if b.Clustered() || !b.clock.Rested() {
		return
	}
	ctx, cancel := context.WithTimeout(b.life, catchUpWait)
	defer cancel()
	for _, expire := range []func(context.Context) error{b.tendIDSets, b.maintain} {
		if err := expire(ctx); ctx.Err() == nil {
			b.reporter("expiry")(err)
		}
	}
	for lane := range cleaner.Lanes {
		b.workers.Go(func() { b.reporter("compaction")(b.compact(b.life, lane)) })
	}
}

// countDowntime expires the IDs of a set's shard that are only old with this node's downtime added.
func (b *Broker) countDowntime(ctx context.Context, v *meta.View, s *meta.IDSet, l LocalIDShard) error {
	now := l.Replica.Now()
	cutoff := b.clock.Cutoff(now, s.Window)
	if s.Window <= 0 || cutoff <= now.Add(-s.Window) || !l.Machine.Holds(cutoff) {
		return nil
	}
	_, err := idset.Tick.Call(ctx, b.router, l.Replica.Spec().ID, &idset.TickRequest{Settings: idSettings(s), Key: v.Keys[0].Generation, Cutoff: cutoff})
	return b.explainIDs(s, err)
}
