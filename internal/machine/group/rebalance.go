package group

import (
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// A group goes from Empty or Stable to Preparing, where it waits for every member to join;
// to Completing, where it waits for the leader's assignment to be durable; to Stable.

func (e joinEvent) applyTo(r *classicGroup) {
	if err := r.join(e); err != nil {
		r.answer(&e.ticket, nil, err)
	}
}

func (r *classicGroup) join(e joinEvent) error {
	req := e.req
	_, invited := r.invited[req.MemberID]
	var m *member
	switch {
	case req.MemberID == "":
		m = r.byInstance[req.InstanceID]
	case !invited || req.InstanceID != "":
		var err error
		if m, err = r.find(req.MemberID, req.InstanceID); err != nil {
			return err
		}
	}
	if err := r.admit(req, m, invited); err != nil {
		return err
	}

	switch {
	case m != nil && req.MemberID == "":
		r.replace(m, e)
	case m != nil:
		r.rejoin(m, e)
	case invited:
		delete(r.invited, req.MemberID)
		r.enter(req.MemberID, e)
	case req.RequireID && req.InstanceID == "":
		// A client that keeps timing out would otherwise leave a member behind each time.
		r.invited[e.newID] = r.now.Add(millis(req.SessionMs))
		r.answer(&e.ticket, &JoinReply{IDRequired: true, MemberID: e.newID}, nil)
	default:
		r.enter(e.newID, e)
	}
	return nil
}

// admit checks that the group has room for a client, and that the client has a protocol
// in common with all the other members. m is the client's member, or nil if it has none yet.
func (r *classicGroup) admit(req *JoinRequest, m *member, invited bool) error {
	others, size := len(r.members), r.bytes+protocolBytes(req.Protocols)
	own := map[string]int{}
	if m != nil {
		others--
		size -= protocolBytes(m.Protocols)
		for _, p := range m.Protocols {
			own[p.Name] = 1
		}
	} else if !invited && len(r.members)+len(r.invited) >= r.membersMax {
		return fault.New(fault.GroupFull, "group %q has its limit of %d members; raise group.max.size", r.name, r.membersMax)
	}
	if size > groupBytesMax {
		return tooManyBytes(r.name)
	}
	shared := slices.ContainsFunc(req.Protocols, func(p Protocol) bool { return r.support[p.Name]-own[p.Name] == others })
	if !shared || req.ProtocolType == "" || len(r.members) > 0 && req.ProtocolType != r.protocolType {
		return noSharedProtocol(r.name)
	}
	return nil
}

// update takes a member's details from its request, which it then waits on.
func (r *classicGroup) update(m *member, e joinEvent) {
	r.tally(m.Protocols, -1)
	m.ClientID, m.ClientHost, m.Protocols = e.req.ClientID, e.req.ClientHost, e.req.Protocols
	m.SessionMs, m.RebalanceMs = e.req.SessionMs, e.req.RebalanceMs
	r.tally(m.Protocols, +1)
	r.renew(m)
	r.answer(&m.joining, nil, rebalancing(r.name)) // The client has given up on its earlier request.
	m.joining = e.ticket
}

func (r *classicGroup) enter(id string, e joinEvent) {
	m := &member{storedMember: storedMember{ID: id, InstanceID: e.req.InstanceID}}
	r.protocolType = e.req.ProtocolType
	r.add(m)
	r.update(m, e)
	if r.initialDelay > 0 && (r.state == StateEmpty || r.quietEnd != 0) {
		r.quietEnd = r.now.Add(r.initialDelay)
	}
	r.prepare()
}

func (r *classicGroup) rejoin(m *member, e joinEvent) {
	unchanged := sameProtocols(m.Protocols, e.req.Protocols)
	r.update(m, e)
	// An unchanged member has probably lost our answer. But a leader rejoins
	// a stable group to ask for a rebalance, as when a topic has grown.
	if unchanged && (r.state == StateCompleting || r.state == StateStable && m.ID != r.leader) {
		r.answer(&m.joining, r.joinReply(m), nil)
		return
	}
	r.prepare()
}

// replace gives a static member's place to its new incarnation, without a rebalance if it can.
func (r *classicGroup) replace(m *member, e joinEvent) {
	r.answer(&m.joining, nil, fencedInstance(r.name, m.InstanceID))
	r.answer(&m.syncing, nil, fencedInstance(r.name, m.InstanceID))
	oldLeader, oldTopics := r.leader, r.topicsOf(m)
	delete(r.byID, m.ID)
	if r.leader == m.ID {
		r.leader = e.newID
	}
	m.ID = e.newID
	r.byID[m.ID] = m
	r.update(m, e)
	if r.state != StateStable || r.vote() != r.protocol || !slices.Equal(oldTopics, r.topicsOf(m)) {
		r.prepare()
		return
	}
	reply := r.joinReply(m)
	if m.ID == r.leader && e.req.CanSkipAssignment {
		reply.SkipAssignment = true
	} else {
		// An older client that took itself for the leader would assign, and be ignored.
		reply.Leader, reply.Members = oldLeader, nil
	}
	r.fx.save = r.stored()
	r.answer(&m.joining, reply, nil)
}

func (r *classicGroup) joinReply(m *member) *JoinReply {
	reply := &JoinReply{MemberID: m.ID, Generation: r.generation, ProtocolType: r.protocolType, Protocol: r.protocol, Leader: r.leader}
	if m.ID == r.leader {
		reply.Members = r.describe(true)
	}
	return reply
}

// prepare starts a rebalance, unless one is being prepared.
func (r *classicGroup) prepare() {
	if r.state == StatePreparing {
		return
	}
	for _, m := range r.members {
		if m.syncing != 0 {
			r.renew(m)
			r.answer(&m.syncing, nil, rebalancing(r.name))
		}
	}
	r.state, r.phaseEnd = StatePreparing, r.rebalanceEnd()
}

func (r *classicGroup) rebalanceEnd() shard.Time {
	longest := int32(1)
	for _, m := range r.members {
		longest = max(longest, m.RebalanceMs)
	}
	return r.now.Add(millis(longest))
}

// completeJoin starts the next generation, if everyone has joined or time is up.
func (r *classicGroup) completeJoin() {
	if r.state != StatePreparing {
		return
	}
	joined := func(m *member) bool { return m.joining != 0 }
	absent := func(m *member) bool { return m.joining == 0 }
	if r.now >= r.quietEnd {
		r.quietEnd = 0
	}
	if r.now < r.phaseEnd && len(r.members) > 0 &&
		(r.quietEnd != 0 || len(r.invited) > 0 || slices.ContainsFunc(r.members, absent)) {
		return
	}
	r.quietEnd = 0
	// A static member keeps its place until its session ends.
	r.removeIf(func(m *member) bool { return absent(m) && m.InstanceID == "" })
	if len(r.members) == 0 {
		r.generation++
		r.state, r.protocol, r.leader, r.phaseEnd, r.downgraded = StateEmpty, "", "", never, false
		r.fx.save = r.stored()
		return
	}
	r.phaseEnd = r.rebalanceEnd()
	if leader := r.byID[r.leader]; leader == nil || absent(leader) {
		i := slices.IndexFunc(r.members, joined)
		if i < 0 {
			return
		}
		r.leader = r.members[i].ID
	}
	r.generation++
	r.state, r.protocol, r.fx.rebalanced, r.downgraded = StateCompleting, r.vote(), true, false
	for _, m := range r.members {
		m.synced, m.Assignment = false, nil
		if joined(m) {
			r.renew(m)
			r.answer(&m.joining, r.joinReply(m), nil)
		}
	}
}

// vote returns the protocol that most members prefer among those that all support.
func (r *classicGroup) vote() (winner string) {
	votes := map[string]int{}
	for _, m := range r.members {
		i := slices.IndexFunc(m.Protocols, func(p Protocol) bool { return r.support[p.Name] == len(r.members) })
		name := m.Protocols[i].Name // admit lets in no member without one.
		if votes[name]++; votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

func (e syncEvent) applyTo(r *classicGroup) {
	if err := r.sync(e); err != nil {
		r.answer(&e.ticket, nil, err)
	}
}

func (r *classicGroup) sync(e syncEvent) error {
	req := e.req
	m, err := r.findCurrent(req.Member)
	switch {
	case err != nil:
		return err
	case r.downgraded: // Its members were each told their own protocol.
		return rebalancing(r.name)
	case req.ProtocolType != "" && req.ProtocolType != r.protocolType, req.Protocol != "" && req.Protocol != r.protocol:
		return fault.New(fault.InconsistentProtocol, "group %q uses protocol %q of type %q", r.name, r.protocol, r.protocolType)
	case r.state == StatePreparing:
		return rebalancing(r.name)
	}
	r.answer(&m.syncing, nil, rebalancing(r.name)) // The client has given up on its earlier request.
	m.syncing, m.synced = e.ticket, true
	switch {
	case r.state == StateStable:
		r.assign(m)
	case m.ID == r.leader:
		for _, m := range r.members {
			m.Assignment = req.Assignments[m.ID]
		}
		r.fx.save = r.stored()
	}
	if !slices.ContainsFunc(r.members, func(m *member) bool { return !m.synced }) {
		r.phaseEnd = never
	}
	return nil
}

func (r *classicGroup) assign(m *member) {
	r.renew(m)
	r.answer(&m.syncing, &SyncReply{ProtocolType: r.protocolType, Protocol: r.protocol, Assignment: m.Assignment}, nil)
}

func (e savedEvent) applyTo(r *classicGroup) {
	switch {
	case e.generation != r.generation || r.state != StateCompleting:
	case e.err != nil:
		r.prepare()
	default:
		r.state = StateStable
		for _, m := range r.members {
			if m.syncing != 0 {
				r.assign(m)
			}
		}
	}
}

func (e leaveEvent) applyTo(r *classicGroup) {
	reply := &LeaveReply{Errors: make([]*fault.Error, len(e.members))}
	for i, who := range e.members {
		reply.Errors[i] = fault.From(r.leave(who))
	}
	r.answer(&e.ticket, reply, nil)
}

func (r *classicGroup) leave(who Identity) error {
	if _, ok := r.invited[who.MemberID]; ok {
		delete(r.invited, who.MemberID)
		return nil
	}
	if static := r.byInstance[who.InstanceID]; static != nil && who.MemberID == "" {
		who.MemberID = static.ID
	}
	m, err := r.find(who.MemberID, who.InstanceID)
	if err != nil {
		return err
	}
	r.remove(m)
	r.prepare()
	return nil
}

func (tickEvent) applyTo(r *classicGroup) {
	maps.DeleteFunc(r.invited, func(_ string, lapses shard.Time) bool { return lapses <= r.now })
	syncOverdue := r.state != StatePreparing && r.phaseEnd <= r.now
	if syncOverdue {
		r.phaseEnd = never
	}
	if r.removeIf(func(m *member) bool { return !m.waiting() && m.expires <= r.now || syncOverdue && !m.synced }) {
		r.prepare()
	}
}
