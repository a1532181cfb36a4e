package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// A live group changes protocol one member at a time. The first member of the consumer protocol
// makes it a consumerGroup, and the last to leave makes it a classicGroup again. In between, a classic
// member's join is its heartbeat, its generation is its epoch, and it is told to join whenever it has a step to take.

// upgrade returns the consumerGroup that a classic group with members becomes. It does not change r.
func upgrade(r *classicGroup, cfg *Config, now shard.Time, md Metadata) (*consumerGroup, error) {
	refuse := func(why string) error {
		return fault.New(fault.UnknownGroup, "classic group %q cannot change to the consumer protocol while it has members, since %s", r.name, why)
	}
	if r.protocolType != consumerProtocol {
		return nil, refuse("they are not consumers")
	}
	epoch := max(r.generation, firstEpoch)
	g := newConsumerGroup(r.name, cfg, now, &roster{epochs: epochs{Group: epoch, Assignment: epoch}})
	g.observe(now, md)
	claimed := map[*consumer][]TopicPartition{}
	for _, old := range r.members {
		sub, ok := parseSubscription(old.Protocols[0].Metadata)
		assigned, userData, readable := parseAssignment(old.Assignment)
		switch {
		case !ok || !readable && len(old.Assignment) > 0:
			return nil, refuse("a subscription or an assignment cannot be read")
		case len(userData) > 0:
			return nil, refuse("their assignor keeps data of its own; give them one of Kafka's first")
		case len(old.Assignment) == 0: // It is between generations, and has what it joined with.
			assigned = sub.owned
		}
		next := storedConsumer{
			ID: old.ID, InstanceID: old.InstanceID, Rack: sub.rack, ClientID: old.ClientID, ClientHost: old.ClientHost,
			SessionMs: old.SessionMs, RebalanceMs: old.RebalanceMs, Topics: sub.topics, Protocols: old.Protocols,
			Epoch: r.generation, Assigned: g.unowned(g.byID(assigned), r.generation),
		}
		next.Target = partitionsOf(next.Assigned)
		claimed[g.add(next)] = g.byID(sub.owned)
	}
	// A cooperative member may still have partitions that its last assignment took away.
	for _, m := range g.ordered() {
		next := m.storedConsumer
		next.Revoking = g.unowned(claimed[m], r.generation)
		g.store(m, next)
	}
	return g, nil
}

// unowned returns a grant for each of some partitions that no member has.
func (g *consumerGroup) unowned(partitions []TopicPartition, since int32) (grants []grant) {
	for _, p := range partitions {
		if g.owners[p] == nil {
			grants = append(grants, grant{Partition: p, Since: since})
		}
	}
	return grants
}

// byID returns, in order, those of some partitions that exist. It never returns nil.
func (g *consumerGroup) byID(byName map[string][]int32) []TopicPartition {
	partitions := []TopicPartition{}
	for name, indexes := range byName {
		t := g.metadata.Topic(name)
		for _, index := range indexes {
			if index >= 0 && index < t.Partitions {
				partitions = append(partitions, TopicPartition{Topic: t.ID, Index: index})
			}
		}
	}
	return sortedPartitions(partitions)
}

// classicAssignment encodes a member's partitions, less those of deleted topics, for the classic protocol.
func classicAssignment(m *consumer, md Metadata) []byte {
	byName := map[string][]int32{}
	for _, held := range m.Assigned {
		if name := md.TopicName(held.Partition.Topic); name != "" {
			byName[name] = append(byName[name], held.Partition.Index)
		}
	}
	return encodeTopics(slices.Sorted(maps.Keys(byName)), everyTopic, byName)
}

func everyTopic(string) bool { return true }

// downgrade returns the membership of the classicGroup that a group of only classic members becomes.
func (g *consumerGroup) downgrade(md Metadata) membership {
	s := membership{Generation: g.epochs.Group, ProtocolType: consumerProtocol, Downgraded: true}
	for _, m := range g.ordered() {
		s.Members = append(s.Members, storedMember{
			ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			SessionMs: m.SessionMs, RebalanceMs: m.RebalanceMs, Protocols: m.Protocols, Assignment: classicAssignment(m, md),
		})
	}
	return s
}

// describeAsClassic lists the members as those of a classic group are listed.
func (g *consumerGroup) describeAsClassic(md Metadata) (infos []MemberInfo) {
	for _, m := range g.ordered() {
		infos = append(infos, MemberInfo{
			ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			Metadata: encodeTopics(slices.Clone(m.subscribed()), everyTopic, nil), Assignment: classicAssignment(m, md),
		})
	}
	return infos
}

// classicRequest is an event that a consumerGroup can serve too.
type classicRequest interface {
	event
	serve(g *consumerGroup) (reply any, err error)
}

func (e joinEvent) serve(g *consumerGroup) (any, error) {
	req := e.req
	m := g.members[req.MemberID]
	if req.MemberID == "" {
		m = g.byInstance[req.InstanceID]
	} else if req.InstanceID != "" || m != nil {
		var err error
		if m, err = g.findClassic(req.MemberID, req.InstanceID); err != nil {
			return nil, err
		}
	}
	if req.ProtocolType != consumerProtocol || !g.sharesProtocol(m, req.Protocols) {
		return nil, noSharedProtocol(g.name)
	}
	if req.MemberID == "" && req.InstanceID == "" && req.RequireID {
		return &JoinReply{IDRequired: true, MemberID: e.newID}, nil
	}
	sub, ok := parseSubscription(req.Protocols[0].Metadata)
	if !ok {
		return nil, fault.New(fault.InconsistentProtocol, "group %q is one of consumers, and the client's subscription cannot be read", g.name)
	}
	next := storedConsumer{
		ID: cmp.Or(req.MemberID, e.newID), InstanceID: req.InstanceID, Rack: sub.rack, ClientID: req.ClientID, ClientHost: req.ClientHost,
		SessionMs: req.SessionMs, RebalanceMs: req.RebalanceMs, Topics: sub.topics, Protocols: req.Protocols,
	}
	if m != nil {
		next.InstanceID, next.Target, next.Assigned, next.Revoking = m.InstanceID, m.Target, m.Assigned, m.Revoking
		if m.ID == next.ID {
			next.Epoch, next.Awaiting = m.Epoch, m.Awaiting
		}
	}
	m, err := g.update(m, next)
	if err != nil {
		return nil, err
	}
	g.advance(m, g.byID(sub.owned))
	g.setDue(m)
	return &JoinReply{MemberID: m.ID, Generation: m.Epoch, ProtocolType: consumerProtocol, Protocol: m.Protocols[0].Name}, nil
}

// sharesProtocol reports whether every classic member but m, which may be nil, supports one of some protocols.
// They will need it if the group becomes a classic one.
func (g *consumerGroup) sharesProtocol(m *consumer, protocols []Protocol) bool {
	others, own := g.classics, map[string]int{}
	if m != nil && m.classic() {
		others--
		for _, p := range m.Protocols {
			own[p.Name] = 1
		}
	}
	return slices.ContainsFunc(protocols, func(p Protocol) bool { return g.support[p.Name]-own[p.Name] == others })
}

func (g *consumerGroup) findClassic(memberID, instanceID string) (*consumer, error) {
	m, err := g.find(memberID, instanceID)
	if err == nil && !m.classic() {
		return nil, unknownMember(g.name, memberID)
	}
	return m, err
}

// findCurrent is findClassic for a request that must belong to the member's epoch.
func (g *consumerGroup) findCurrent(who Identity) (*consumer, error) {
	m, err := g.findClassic(who.MemberID, who.InstanceID)
	if err == nil && who.Generation != m.Epoch {
		return nil, m.stale(g.name, who.Generation)
	}
	return m, err
}

func (e syncEvent) serve(g *consumerGroup) (any, error) {
	req := e.req
	m, err := g.findCurrent(req.Member)
	switch {
	case err != nil:
		return nil, err
	case req.ProtocolType != "" && req.ProtocolType != consumerProtocol:
		return nil, noSharedProtocol(g.name)
	case m.Epoch < g.epochs.Assignment && len(m.Revoking) == 0,
		req.Protocol != "" && req.Protocol != m.Protocols[0].Name: // It joined while the group was a classic one.
		return nil, rebalancing(g.name)
	}
	g.renew(m)
	m.due = never
	return &SyncReply{ProtocolType: consumerProtocol, Protocol: m.Protocols[0].Name, Assignment: classicAssignment(m, g.metadata)}, nil
}

// classicHeartbeat renews a session, and tells a member that has a step to take to join again.
func (g *consumerGroup) classicHeartbeat(who Identity) error {
	m, err := g.findCurrent(who)
	if err != nil {
		return err
	}
	g.renew(m)
	mayTake := m.Awaiting && !slices.ContainsFunc(m.Target, func(p TopicPartition) bool { return g.owners[p] != nil && g.owners[p] != m })
	if m.Epoch == g.epochs.Group && g.topicsHash == g.epochs.TopicsHash && len(m.Revoking) == 0 && !mayTake {
		return nil
	}
	if m.due == never {
		g.setDue(m)
	}
	return rebalancing(g.name)
}

func (e leaveEvent) serve(g *consumerGroup) (any, error) {
	reply := &LeaveReply{Errors: make([]*fault.Error, len(e.members))}
	for i, who := range e.members {
		if static := g.byInstance[who.InstanceID]; static != nil && who.MemberID == "" {
			who.MemberID = static.ID
		}
		m, err := g.find(who.MemberID, who.InstanceID)
		if reply.Errors[i] = fault.From(err); err == nil {
			g.remove(m)
		}
	}
	return reply, nil
}

// downgradedEvent saves a classicGroup that has just been made from a consumerGroup, before the answers that the latter owed.
type downgradedEvent struct{ owed []answer }

func (e downgradedEvent) applyTo(r *classicGroup) { r.fx.save, r.fx.answers = r.stored(), e.owed }

// dismiss tells every waiting member to join again, since the group has become a consumerGroup.
func (r *classicGroup) dismiss() []answer {
	r.fx = effects{}
	for _, m := range r.members {
		r.answer(&m.joining, nil, rebalancing(r.name))
		r.answer(&m.syncing, nil, rebalancing(r.name))
	}
	return r.fx.answers
}
