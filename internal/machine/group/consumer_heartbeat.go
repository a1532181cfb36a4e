package group

import (
	"cmp"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group/assignor"
)

// Check refuses a heartbeat that is wrong whatever the state of its group.
func (req *ConsumerRequest) Check() error {
	invalid := func(why string) error { return fault.New(fault.InvalidRequest, "the heartbeat is invalid: %s", why) }
	joining := req.Epoch == EpochJoin
	switch {
	case req.Group == "":
		return invalid("it names no group")
	case req.MemberID == "" && !joining && req.Epoch != EpochAway:
		return invalid("it names no member")
	case req.InstanceID != nil && *req.InstanceID == "", req.Rack != nil && *req.Rack == "":
		return invalid("its instance ID or rack is empty")
	case max(len(req.Group), len(req.MemberID), len(valueOr(req.InstanceID, "")), len(valueOr(req.Rack, ""))) > NameBytesMax:
		return fault.New(fault.InvalidRequest, "a group's name, a member ID, an instance ID and a rack may each have at most %d bytes", NameBytesMax)
	case req.Epoch < EpochAway, req.RebalanceMs < -1:
		return invalid("its epoch or rebalance timeout is negative")
	case req.Epoch == EpochAway && req.InstanceID == nil:
		return invalid("only a static member may leave with epoch -2")
	case joining && (req.RebalanceMs == -1 || req.Topics == nil && req.Pattern == nil):
		return invalid("a member that joins must give its rebalance timeout, and topics or a pattern")
	case joining && (req.Owned == nil || len(req.Owned) > 0):
		return invalid("a member that joins must give an empty list of partitions")
	case req.Assignor != nil && assignor.Named(*req.Assignor) == nil:
		return fault.New(fault.UnsupportedAssignor, "there is no assignor %.100q; set group.remote.assignor to uniform or range", *req.Assignor)
	}
	return nil
}

func valueOr(given *string, otherwise string) string {
	if given == nil {
		return otherwise
	}
	return *given
}

// complete reports whether a heartbeat leaves nothing out, as after an error or a lost reply.
func (req *ConsumerRequest) complete() bool {
	return req.RebalanceMs != -1 && (req.Topics != nil || req.Pattern != nil) && req.Owned != nil
}

// heartbeat serves a request that has passed Check, and has a member ID. A refusal changes nothing.
func (g *consumerGroup) heartbeat(req *ConsumerRequest) (*ConsumerReply, error) {
	if req.Epoch < EpochJoin {
		return g.leave(req)
	}
	owned := sortedPartitions(req.Owned)
	m, err := g.sender(req, owned)
	if err != nil {
		return nil, err
	}
	if m != nil && m.Pattern != "" && req.Pattern == nil && req.Matches == nil && m.matchedAt < g.metadata.Index() {
		return &ConsumerReply{Rematch: m.Pattern}, nil
	}
	if next, changed := g.revised(m, req); changed {
		if m, err = g.update(m, next); err != nil {
			return nil, err
		}
	}
	if req.Matches != nil {
		m.matchedAt = req.Matches.Index
	}
	before, behind := m.Assigned, req.Epoch != m.Epoch
	g.advance(m, owned)
	g.renew(m)
	reply := &ConsumerReply{MemberID: m.ID, Epoch: m.Epoch, HeartbeatMs: int32(g.timing.Heartbeat.Milliseconds())}
	if behind || req.complete() || !slices.Equal(before, m.Assigned) {
		reply.Assigned = partitionsOf(m.Assigned)
	}
	return reply, nil
}

// sender returns the member that a heartbeat is from or takes the place of, or nil for a newcomer.
func (g *consumerGroup) sender(req *ConsumerRequest, owned []TopicPartition) (*consumer, error) {
	instanceID := valueOr(req.InstanceID, "")
	if req.Epoch == EpochJoin {
		m, static := g.members[req.MemberID], g.byInstance[instanceID]
		switch {
		case m != nil && instanceID != "" && m != static:
			return nil, fault.New(fault.InvalidRequest, "member %q of group %q cannot change its group.instance.id", m.ID, g.name)
		case m == nil && static != nil && static.Epoch != EpochAway && !static.classic():
			return nil, fault.New(fault.UnreleasedInstance,
				"another member of group %q has group.instance.id %q; stop it, or wait for its session to end", g.name, instanceID)
		}
		return cmp.Or(m, static), nil
	}
	m, err := g.find(req.MemberID, instanceID)
	if err != nil {
		return nil, err
	}
	// A member that missed the reply with its new epoch may go on, if it has nothing that it should not.
	missedReply := req.Epoch == m.PreviousEpoch && m.Epoch != EpochAway && owned != nil && m.hasHad(owned, m.Epoch)
	if m.classic() || req.Epoch != m.Epoch && !missedReply {
		return nil, fault.New(fault.FencedMemberEpoch,
			"member %q of group %q is in epoch %d, not %d; give up all partitions and join again", m.ID, g.name, m.Epoch, req.Epoch)
	}
	return m, nil
}

// revised returns what a heartbeat makes of a member's details, and whether that is a change. m may be nil.
func (g *consumerGroup) revised(m *consumer, req *ConsumerRequest) (next storedConsumer, changed bool) {
	if m != nil {
		next = m.storedConsumer
	}
	if req.Epoch == EpochJoin { // It keeps only its partitions. What it leaves out, it does not have.
		next = storedConsumer{
			ID: req.MemberID, InstanceID: valueOr(req.InstanceID, next.InstanceID),
			Target: next.Target, Assigned: next.Assigned, Revoking: next.Revoking,
		}
		changed = true
	}
	setNames := func(names *[]string, to []string) {
		changed = changed || !slices.Equal(*names, to)
		*names = to
	}
	if req.Topics != nil {
		setNames(&next.Topics, sortedSet(req.Topics))
	}
	if req.Matches != nil {
		setNames(&next.Matched, req.Matches.Topics)
	}
	last := next
	next.ClientID, next.ClientHost, next.SessionMs = req.ClientID, req.ClientHost, int32(g.timing.Session.Milliseconds())
	next.Rack, next.Pattern, next.Assignor = valueOr(req.Rack, next.Rack), valueOr(req.Pattern, next.Pattern), valueOr(req.Assignor, next.Assignor)
	if req.RebalanceMs != -1 {
		next.RebalanceMs = req.RebalanceMs
	}
	return next, changed || next.ClientID != last.ClientID || next.ClientHost != last.ClientHost || next.Rack != last.Rack ||
		next.Pattern != last.Pattern || next.Assignor != last.Assignor || next.SessionMs != last.SessionMs || next.RebalanceMs != last.RebalanceMs
}

func (g *consumerGroup) leave(req *ConsumerRequest) (*ConsumerReply, error) {
	m, err := g.find(req.MemberID, valueOr(req.InstanceID, ""))
	switch {
	case err != nil:
		return nil, err
	case req.Epoch == EpochLeave || m.classic():
		g.remove(m)
	default:
		next := m.storedConsumer
		next.Epoch, next.Revoking, m.due = EpochAway, nil, never
		g.store(m, next)
	}
	return &ConsumerReply{MemberID: req.MemberID, Epoch: req.Epoch}, nil
}
