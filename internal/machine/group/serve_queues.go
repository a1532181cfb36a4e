package group

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// refuseQueue refuses the name of a queue, and of one that is being created.
func (m *Machine) refuseQueue(l *leaderState, name string) error {
	if l.opening[name] > 0 {
		return isAQueue(name)
	}
	return m.state.refuseQueue(name)
}

func (m *Machine) openQueue(ctx context.Context, req *OpenQueueRequest) (*Queue, error) {
	name := req.Group
	if err := cmp.Or(shard.Require(m.env.Router.Rules(), openQueueOp.FirstRules(), "a queue"), CheckName(name)); err != nil {
		return nil, err
	}
	// Most calls change nothing, and a query saves them the write.
	if q, err := DescribeQueue.Call(ctx, m.env.Router, m.env.Spec.ID, &Name{Group: name}); err == nil && len(lacking(q.Topics, req.Topics)) == 0 {
		return q, nil
	} else if err != nil && fault.CodeOf(err) != fault.UnknownGroup {
		return nil, err
	}
	l, err := m.asLeader(func(l *leaderState) error {
		switch {
		case l.awake(name) || m.state.groups[name] != nil:
			return notAQueue(name)
		case !req.Create && m.state.queues[name] == nil:
			return unknownQueue(name)
		}
		count(l.opening, name, +1)
		return nil
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		count(l.opening, name, -1)
	}()
	// Not the caller's context: the name must stay reserved as long as the entry may yet be applied.
	return propose(l.ctx, m, openQueueOp, &openQueueCommand{Request: *req, Term: l.term, Shard: m.env.Spec.ID})
}

// sharersOf returns a queue's membership: the live one, or else an empty one that is not yet installed.
func (m *Machine) sharersOf(l *leaderState, name string, q *queue) *liveConsumers {
	if c := l.sharers[name]; c != nil && c.queue == q.Incarnation {
		return c
	}
	g := newConsumerGroup(name, &m.cfg, m.env.Self.Now(), q.roster)
	g.queue, g.membersMax = q.Incarnation, m.cfg.SharersMax
	return &liveConsumers{consumerGroup: g}
}

func (m *Machine) queuePicture(l *leaderState, name string, detail bool) *Queue {
	q := m.state.queues[name]
	picture := q.picture(name)
	if sharers := m.sharersOf(l, name, q); detail {
		picture.Membership = *sharers.describe()
	} else {
		picture.Topics, picture.Membership.State = nil, sharers.state()
	}
	return picture
}

func (m *Machine) describeQueue(_ context.Context, req *Name) (q *Queue, err error) {
	_, err = m.asLeader(func(l *leaderState) error {
		if m.state.queues[req.Group] == nil {
			return unknownQueue(req.Group)
		}
		q = m.queuePicture(l, req.Group, true)
		return nil
	})
	return q, err
}

func (m *Machine) listQueues(_ context.Context, req *ListRequest) (*QueueList, error) {
	list := &QueueList{}
	_, err := m.asLeader(func(l *leaderState) error {
		for _, name := range slices.Sorted(maps.Keys(m.state.queues)) {
			list.Queues = append(list.Queues, *m.queuePicture(l, name, req.Detail))
		}
		return nil
	})
	return list, err
}

func (m *Machine) deleteQueue(ctx context.Context, req *DeleteQueueRequest) (*Queue, error) {
	if m.env.Router.Rules() < deleteQueueOp.FirstRules() {
		return nil, unknownQueue(req.Group)
	}
	_, err := m.asLeader(func(l *leaderState) error {
		if q := m.state.queues[req.Group]; q != nil {
			if n := len(m.sharersOf(l, req.Group, q).members); n > 0 {
				return queueHasMembers(req.Group, n)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return propose(ctx, m, deleteQueueOp, req)
}

// CheckShared refuses a share group's heartbeat that is wrong whatever the state of the group.
func (req *ConsumerRequest) CheckShared() error {
	invalid := func(why string) error { return fault.New(fault.InvalidRequest, "the heartbeat is invalid: %s", why) }
	switch {
	case req.Group == "" || req.MemberID == "":
		return invalid("it must name a group and a member")
	case req.Rack != nil && *req.Rack == "":
		return invalid("its rack is empty")
	case max(len(req.Group), len(req.MemberID), len(valueOr(req.Rack, ""))) > NameBytesMax:
		return fault.New(fault.InvalidRequest, "a group's name, a member ID and a rack may each have at most %d bytes", NameBytesMax)
	case req.Epoch < EpochLeave:
		return invalid("its epoch is below -1")
	case req.Epoch == EpochJoin && len(req.Topics) == 0:
		return invalid("a member that joins must give its topics")
	}
	return nil
}

func (m *Machine) shareHeartbeat(ctx context.Context, req *ConsumerRequest) (*ConsumerReply, error) {
	if err := cmp.Or(shard.Require(m.env.Router.Rules(), openQueueOp.FirstRules(), "a share group"), req.CheckShared()); err != nil {
		return nil, err
	}
	if req.Epoch == EpochJoin {
		if _, err := m.openQueue(ctx, &OpenQueueRequest{Group: req.Group, Create: true}); err != nil {
			return nil, err
		}
	}
	// A sharer owns nothing, so it has nothing to give up, and any reply that it missed may be sent again.
	beat := &ConsumerRequest{
		Group: req.Group, MemberID: req.MemberID, Epoch: req.Epoch, Rack: req.Rack, ClientID: req.ClientID, ClientHost: req.ClientHost,
		Topics: req.Topics, Owned: []TopicPartition{},
	}
	return await[ConsumerReply](ctx, m, func(l *leaderState, t ticket) (func(), error) {
		q := m.state.queues[req.Group]
		if q == nil {
			return nil, unknownQueue(req.Group)
		}
		c := m.sharersOf(l, req.Group, q)
		c.observe(m.env.Self.Now(), m.cfg.Metadata())
		reply, err := c.heartbeat(beat)
		if err != nil {
			return nil, err
		}
		if old := l.sharers[c.name]; old != nil && old != c { // They joined as their queue was deleted.
			old.disarm()
			for _, a := range old.owed {
				l.deliver([]answer{{to: a.to, err: unknownMember(c.name, req.MemberID)}})
			}
		}
		l.sharers[c.name] = c
		return m.proceed(l, c, answer{to: t, reply: reply}), nil
	})
}
