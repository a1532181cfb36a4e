package group

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	protocolsMax     = 64  // of one member
	idPrefixBytesMax = 200 // of a client's name, in the member ID made from it
)

// liveGroup is a classicGroup and the timer that drives it.
type liveGroup struct {
	*classicGroup
	timer  *time.Timer
	saving int // saves under way, which keep an idle classicGroup and its generation alive
}

func (g *liveGroup) disarm() {
	if g.timer != nil {
		g.timer.Stop()
	}
}

// arm sets a group's timer for its next deadline, or retires the classicGroup if it has nothing left to do.
func (m *Machine) arm(l *leaderState, g *liveGroup) {
	g.disarm()
	if g.idle() && g.saving == 0 {
		delete(l.live, g.name)
	} else if at := g.deadline(); at != never {
		g.timer = m.after(l, time.Duration(at-m.env.Self.Now()), func() { m.drive(l, g, tickEvent{}) })
	}
}

// step gives a classicGroup an event. The caller holds the lock, and passes the effects to carryOut without it.
func (m *Machine) step(l *leaderState, g *liveGroup, e event) effects {
	if _, saved := e.(savedEvent); saved {
		g.saving--
	}
	fx := g.step(m.env.Self.Now(), e)
	if fx.save != nil {
		g.saving++
		l.serial++
		fx.save.Term, fx.save.Serial = l.term, l.serial
	}
	if fx.rebalanced {
		m.stats.Rebalances++
	}
	m.arm(l, g)
	return fx
}

// drive is step and carryOut for an event that no request is waiting on.
func (m *Machine) drive(l *leaderState, g *liveGroup, e event) {
	var fx effects
	m.mu.Lock()
	if m.leader == l && l.live[g.name] == g {
		fx = m.step(l, g, e)
	}
	m.mu.Unlock()
	m.carryOut(l, g, fx)
}

// carryOut persists, then sends.
func (m *Machine) carryOut(l *leaderState, g *liveGroup, fx effects) {
	if fx.save != nil {
		_, err := propose(l.ctx, m, saveOp, &saveCommand{Group: g.name, Membership: *fx.save})
		m.drive(l, g, savedEvent{generation: fx.save.Generation, err: err})
		if err != nil {
			for i := range fx.answers {
				fx.answers[i].err = fmt.Errorf("save group %q: %w", g.name, err)
			}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	l.deliver(fx.answers)
}

func (l *leaderState) deliver(answers []answer) {
	for _, a := range answers {
		if waiter, ok := l.waiting[a.to]; ok {
			delete(l.waiting, a.to)
			waiter <- a
		}
	}
}

// ask gives a group the event that a classic request makes, and waits for the answer.
func ask[Reply any](ctx context.Context, m *Machine, name string, makeEvent func(ticket) classicRequest) (*Reply, error) {
	return await[Reply](ctx, m, func(l *leaderState, t ticket) (func(), error) {
		if c := l.consumers[name]; c != nil {
			c.observe(m.env.Self.Now(), m.cfg.Metadata())
			reply, err := makeEvent(t).serve(c.consumerGroup)
			return m.proceed(l, c, answer{t, reply, err}), nil
		}
		g, err := m.wake(l, name)
		if err != nil {
			return nil, err
		}
		fx := m.step(l, g, makeEvent(t))
		return func() { m.carryOut(l, g, fx) }, nil
	})
}

// await runs step under the lock, then any function that it returns without the lock, and waits for the ticket's answer.
func await[Reply any](ctx context.Context, m *Machine, step func(*leaderState, ticket) (func(), error)) (*Reply, error) {
	var rest func()
	waiter := make(chan answer, 1)
	l, err := m.asLeader(func(l *leaderState) (err error) {
		l.serial++
		t := ticket(l.serial)
		l.waiting[t] = waiter
		if rest, err = step(l, t); err != nil {
			delete(l.waiting, t)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if rest != nil {
		rest()
	}
	select {
	case a := <-waiter:
		reply, _ := a.reply.(*Reply)
		return reply, a.err
	case <-l.ctx.Done():
		return nil, errNotLeading
	case <-ctx.Done():
		// A group answers every ticket within a rebalance timeout, which frees the waiter.
		return nil, ctx.Err()
	}
}

// wake returns a group's classicGroup, making an empty one if it has none.
func (m *Machine) wake(l *leaderState, name string) (*liveGroup, error) {
	if g := l.live[name]; g != nil {
		return g, nil
	}
	var last membership
	if g := m.state.groups[name]; g != nil {
		last = membership{Generation: g.membership.Generation, ProtocolType: g.membership.ProtocolType}
	} else if err := m.roomForGroup(l, name); err != nil {
		return nil, err
	}
	l.live[name] = &liveGroup{classicGroup: newClassicGroup(name, &m.cfg, m.env.Self.Now(), last)}
	return l.live[name], nil
}

func (m *Machine) roomForGroup(l *leaderState, name string) error {
	if err := m.refuseQueue(l, name); err != nil {
		return err
	}
	if len(l.live)+len(l.consumers) >= shardGroupsMax {
		return tooManyGroups(name)
	}
	return m.state.room(name, 0)
}

// awake reports whether a group has members, or a change of them under way.
func (l *leaderState) awake(name string) bool { return l.live[name] != nil || l.consumers[name] != nil }

// memberCount returns how many Kafka clients are in a group.
func (l *leaderState) memberCount(name string) int {
	if g := l.live[name]; g != nil {
		return len(g.members)
	}
	if c := l.consumers[name]; c != nil {
		return len(c.members)
	}
	return 0
}

// subscriptions returns a test for whether some member of a group that is awake may be reading a topic. It needs the lock.
func (l *leaderState) subscriptions(name string) func(topic string) bool {
	if c := l.consumers[name]; c != nil {
		return c.subscribes
	}
	return l.live[name].subscriptions()
}

// CheckName refuses a name that no group or cursor may have.
func CheckName(name string) error {
	if name == "" || len(name) > NameBytesMax {
		return fault.New(fault.InvalidGroup, "the name of a cursor or group must have 1 to %d bytes, not %d", NameBytesMax, len(name))
	}
	return nil
}

func (m *Machine) join(ctx context.Context, req *JoinRequest) (*JoinReply, error) {
	if err := CheckName(req.Group); err != nil {
		return nil, err
	}
	if session := millis(req.SessionMs); session < m.cfg.SessionMin || session > m.cfg.SessionMax {
		return nil, fault.New(fault.InvalidSessionTimeout,
			"session.timeout.ms is %d, outside group.min.session.timeout.ms (%d) to group.max.session.timeout.ms (%d)",
			req.SessionMs, m.cfg.SessionMin.Milliseconds(), m.cfg.SessionMax.Milliseconds())
	}
	if len(req.Protocols) > protocolsMax {
		return nil, fault.New(fault.InconsistentProtocol, "a member may list at most %d protocols", protocolsMax)
	}
	if len(req.InstanceID) > NameBytesMax {
		return nil, fault.New(fault.InvalidRequest, "group.instance.id may have at most %d bytes", NameBytesMax)
	}
	if len(req.MemberID) > NameBytesMax {
		return nil, unknownMember(req.Group, req.MemberID[:idPrefixBytesMax])
	}
	tidy := *req
	tidy.Protocols = nil
	for _, p := range req.Protocols {
		if !slices.ContainsFunc(tidy.Protocols, func(seen Protocol) bool { return seen.Name == p.Name }) {
			tidy.Protocols = append(tidy.Protocols, p)
		}
	}
	if tidy.RebalanceMs <= 0 {
		tidy.RebalanceMs = tidy.SessionMs
	}
	newID := newMemberID(cmp.Or(req.InstanceID, req.ClientID))
	return withRoom(ctx, m, req.Group, func() (*JoinReply, error) {
		return ask[JoinReply](ctx, m, req.Group, func(t ticket) classicRequest { return joinEvent{t, &tidy, newID} })
	})
}

// newMemberID has Kafka's form, which some clients rely on to recognize a static leader.
func newMemberID(prefix string) string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	prefix = strings.ToValidUTF8(prefix[:min(len(prefix), idPrefixBytesMax)], "")
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func (m *Machine) sync(ctx context.Context, req *SyncRequest) (*SyncReply, error) {
	size := 0
	for _, assignment := range req.Assignments {
		size += len(assignment)
	}
	if size > groupBytesMax {
		return nil, fault.New(fault.GroupFull, "the assignments of group %q pass the limit of %d bytes", req.Group, groupBytesMax)
	}
	return ask[SyncReply](ctx, m, req.Group, func(t ticket) classicRequest { return syncEvent{t, req} })
}

func (m *Machine) leave(ctx context.Context, req *LeaveRequest) (*LeaveReply, error) {
	return ask[LeaveReply](ctx, m, req.Group, func(t ticket) classicRequest { return leaveEvent{t, req.Members} })
}

func (m *Machine) heartbeat(_ context.Context, req *HeartbeatRequest) (*shard.None, error) {
	_, err := m.asLeader(func(l *leaderState) error {
		if g := l.live[req.Group]; g != nil {
			return g.heartbeat(m.env.Self.Now(), req.Member)
		}
		if c := l.consumers[req.Group]; c != nil {
			c.observe(m.env.Self.Now(), m.cfg.Metadata())
			defer m.arrangeSweep(l, c)
			return c.classicHeartbeat(req.Member)
		}
		return unknownMember(req.Group, req.Member.MemberID)
	})
	return &shard.None{}, err
}
