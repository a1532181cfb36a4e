package group

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// saveRetryPause is how long a group waits after a save that failed.
const saveRetryPause = 500 * time.Millisecond

// liveConsumers is a consumerGroup, its timer, and the answers that wait for its changes to be durable.
// It has one save under way at a time, which takes all the changes that have gathered.
type liveConsumers struct {
	*consumerGroup
	timer   *time.Timer
	timerAt shard.Time
	saving  bool
	owed    []answer
}

func (c *liveConsumers) disarm() {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.timer = nil
}

// homeOf returns the map that c is in while it is awake.
func (l *leaderState) homeOf(c *liveConsumers) map[string]*liveConsumers {
	if c.shared() {
		return l.sharers
	}
	return l.consumers
}

func (m *Machine) consumerHeartbeat(ctx context.Context, req *ConsumerRequest) (*ConsumerReply, error) {
	if err := shard.Require(m.env.Router.Rules(), enrollOp.FirstRules(), "group.protocol=consumer"); err != nil {
		return nil, err
	}
	if err := req.Check(); err != nil {
		return nil, err
	}
	named := *req
	if named.MemberID == "" {
		named.MemberID = rand.Text()
	}
	return withRoom(ctx, m, req.Group, func() (*ConsumerReply, error) {
		return await[ConsumerReply](ctx, m, func(l *leaderState, t ticket) (func(), error) {
			c, err := m.consumersFor(l, &named)
			if err != nil {
				return nil, err
			}
			c.observe(m.env.Self.Now(), m.cfg.Metadata())
			reply, err := c.heartbeat(&named)
			if err != nil {
				return nil, err // So a group that was made for this request is never installed.
			}
			m.install(l, c)
			return m.proceed(l, c, answer{to: t, reply: reply}), nil
		})
	})
}

// consumersFor returns the group that a heartbeat is for. It may be a new one, which is not yet installed.
func (m *Machine) consumersFor(l *leaderState, req *ConsumerRequest) (*liveConsumers, error) {
	name, now := req.Group, m.env.Self.Now()
	if c := l.consumers[name]; c != nil {
		return c, nil
	}
	classic, stored := l.live[name], m.state.groups[name]
	hasClassic := classic != nil && len(classic.members) > 0
	last := epochs{Group: firstEpoch}
	switch {
	case req.Epoch != EpochJoin && (hasClassic || stored == nil || stored.roster == nil):
		return nil, noConsumerGroup(name)
	case hasClassic:
		g, err := upgrade(classic.classicGroup, &m.cfg, now, m.cfg.Metadata())
		return &liveConsumers{consumerGroup: g}, err
	case stored != nil:
		last.Group = max(last.Group, stored.membership.Generation)
	default:
		if err := m.roomForGroup(l, name); err != nil {
			return nil, err
		}
	}
	last.Assignment = last.Group
	return &liveConsumers{consumerGroup: newConsumerGroup(name, &m.cfg, now, &roster{epochs: last})}, nil
}

func noConsumerGroup(name string) error {
	return fault.New(fault.UnknownGroup, "there is no group %q that uses the consumer protocol", name)
}

// install makes c the group of its name, in place of any classic one.
func (m *Machine) install(l *leaderState, c *liveConsumers) {
	l.consumers[c.name] = c
	if classic := l.live[c.name]; classic != nil {
		classic.disarm()
		delete(l.live, c.name)
		c.owed = append(c.owed, classic.dismiss()...)
	}
}

// proceed does what a group needs after each step, and sends answers once the group is durable as it stands.
// The caller holds the lock, and runs the function that is returned, if any, without it.
func (m *Machine) proceed(l *leaderState, c *liveConsumers, answers ...answer) func() {
	c.owed = append(c.owed, answers...)
	m.stats.Rebalances += c.assignments
	c.assignments = 0
	if c.onlyClassic() {
		c.disarm()
		delete(l.consumers, c.name)
		g := &liveGroup{classicGroup: newClassicGroup(c.name, &m.cfg, m.env.Self.Now(), c.downgrade(m.cfg.Metadata()))}
		l.live[c.name] = g
		fx := m.step(l, g, downgradedEvent{c.owed})
		return func() { m.carryOut(l, g, fx) }
	}
	switch {
	case c.saving:
	case c.dirty:
		c.saving = true
		m.after(l, 0, func() { m.saveConsumers(l, c) })
	default:
		l.deliver(c.owed)
		if c.owed = nil; len(c.members) == 0 {
			c.disarm()
			delete(l.homeOf(c), c.name)
			return nil
		}
	}
	m.arrangeSweep(l, c)
	return nil
}

// arrangeSweep sets a group's timer, unless it is set early enough.
func (m *Machine) arrangeSweep(l *leaderState, c *liveConsumers) {
	if c.nextSweep != never && (c.timer == nil || c.nextSweep < c.timerAt) {
		c.disarm()
		c.timerAt = c.nextSweep
		c.timer = m.after(l, time.Duration(c.timerAt-m.env.Self.Now()), func() {
			m.driveConsumers(l, c, func() {
				c.disarm()
				c.sweep(m.env.Self.Now())
			})
		})
	}
}

// driveConsumers runs a step that no request is waiting on, unless the group has been retired.
func (m *Machine) driveConsumers(l *leaderState, c *liveConsumers, step func()) {
	var rest func()
	m.mu.Lock()
	if m.leader == l && l.homeOf(c)[c.name] == c {
		step()
		rest = m.proceed(l, c)
	}
	m.mu.Unlock()
	if rest != nil {
		rest()
	}
}

// saveConsumers persists, then sends.
func (m *Machine) saveConsumers(l *leaderState, c *liveConsumers) {
	var changes *enrollCommand
	var owed []answer
	m.driveConsumers(l, c, func() {
		changes, owed, c.owed = c.takeChanges(), c.owed, nil
		l.serial++
		changes.Term, changes.Serial = l.term, l.serial
	})
	if changes == nil {
		return
	}
	_, err := propose(l.ctx, m, enrollOp, changes)
	m.driveConsumers(l, c, func() {
		if c.saving = err != nil; c.saving {
			c.putBack(changes)
			m.after(l, saveRetryPause, func() { m.saveConsumers(l, c) })
		}
	})
	if err != nil {
		// Whatever the cause, the member must try again, and with a complete heartbeat.
		err = fault.New(fault.CoordinatorNotAvailable, "save group %q: %v", c.name, err)
		for i := range owed {
			owed[i].err = err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	l.deliver(owed)
}

func (m *Machine) describeConsumers(_ context.Context, req *Name) (d *ConsumersDescription, err error) {
	_, err = m.asLeader(func(l *leaderState) error {
		if c := l.consumers[req.Group]; c != nil {
			d = c.describe()
		} else if g := m.state.groups[req.Group]; g != nil && g.roster != nil && l.live[req.Group] == nil {
			d = newConsumerGroup(req.Group, &m.cfg, 0, g.roster).describe()
		} else {
			return noConsumerGroup(req.Group)
		}
		return nil
	})
	return d, err
}
