package group

import (
	"math"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// expiredMax bounds what one pass removes. The rest waits for the next.
	expiredMax = 100_000
	// producerRetention is how long a producer is remembered after its last transaction.
	producerRetention = 7 * 24 * time.Hour
)

// expire removes what has outlived its use, then sets its timer again.
func (m *Machine) expire(l *leaderState) {
	m.mu.Lock()
	c := m.expired(l, m.env.Self.Now())
	m.mu.Unlock()
	if len(c.Positions) > 0 || len(c.Groups) > 0 || len(c.QueueTopics) > 0 || c.ProducersBefore != 0 {
		if _, err := propose(l.ctx, m, forgetOp, c); err != nil && l.ctx.Err() == nil {
			m.env.Log.Warn("could not expire offsets; will try again", "error", err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leader == l {
		l.expiry.Reset(m.cfg.ExpiryInterval)
	}
}

// expired lists the positions in deleted partitions, and those unused for OffsetRetention if that is set.
// Cursors, and positions that protect data, are never unused.
func (m *Machine) expired(l *leaderState, now shard.Time) *forgetCommand {
	c, cutoff := &forgetCommand{}, shard.Time(math.MinInt64)
	if retention := m.cfg.OffsetRetention(); retention > 0 {
		cutoff = now.Add(-retention)
	}
	for name, g := range m.state.groups {
		if len(c.Positions)+len(c.Groups) >= expiredMax {
			break
		}
		awake, left := l.awake(name), len(g.positions)
		inUse := func(string) bool { return g.membership.Clock > cutoff }
		if awake {
			inUse = l.subscriptions(name)
		}
		for id, p := range g.positions {
			standing := m.cfg.Partitions.Standing(name, p.At.Partition)
			if standing == Deleted || standing == Ignored && !p.Cursor && p.Clock <= cutoff && !inUse(p.At.Partition.Topic) {
				c.Positions = append(c.Positions, positionRef{Group: name, Partition: id, IfIndex: p.Index})
				left--
			}
		}
		if !awake && left == 0 {
			c.Groups = append(c.Groups, name)
		}
	}
	for first, queues := range m.state.queuesOn {
		for name, q := range queues { // Any one of them knows the topic's name.
			t, _ := findTopic(q.Topics, first)
			if len(c.QueueTopics) < expiredMax && m.cfg.Partitions.Standing(name, Partition{Shard: first, Topic: t.Name}) == Deleted {
				c.QueueTopics = append(c.QueueTopics, first)
			}
			break
		}
	}
	for _, t := range m.state.producers {
		if before := now.Add(-producerRetention); !t.Open && t.Clock < before {
			c.ProducersBefore = before
		}
	}
	return c
}
