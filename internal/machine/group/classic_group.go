package group

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// never is a deadline that is not set.
const never = shard.Time(math.MaxInt64)

// classicGroup is one group's side of Kafka's classic group protocol. It has no clock, randomness,
// lock or I/O: step takes an event and returns what the caller must do about it.
// Eager and cooperative rebalancing differ only in the clients.
type classicGroup struct {
	name         string
	initialDelay time.Duration
	membersMax   int

	state        State
	generation   int32
	protocolType string
	protocol     string
	leader       string
	downgraded   bool // it was a consumerGroup, and has had no generation of its own since

	members    []*member // in order of arrival
	byID       map[string]*member
	byInstance map[string]*member
	// invited holds the IDs handed out to clients that have yet to join with them, and when each lapses.
	invited map[string]shard.Time
	support map[string]int // how many members list each protocol
	bytes   int            // of all members' protocols

	phaseEnd shard.Time // when members that have not joined, or not synced, are given up on
	quietEnd shard.Time // when the initial delay ends; zero outside one

	now shard.Time // of the current step
	fx  effects    // of the current step
}

// ticket identifies a request that is waiting for its answer. Zero is none.
type ticket uint64

type member struct {
	storedMember
	expires shard.Time
	joining ticket
	syncing ticket
	synced  bool // it has asked for this generation's assignment
}

// effects is what a step asks for. If save is set, the caller makes it durable,
// reports that with a savedEvent, and only then delivers the answers.
type effects struct {
	save       *membership
	answers    []answer
	rebalanced bool
}

type answer struct {
	to    ticket
	reply any
	err   error
}

// event is one of the types below.
type event interface{ applyTo(r *classicGroup) }

type (
	joinEvent struct {
		ticket ticket
		req    *JoinRequest
		newID  string // for the member, should it need one
	}
	syncEvent struct {
		ticket ticket
		req    *SyncRequest
	}
	leaveEvent struct {
		ticket  ticket
		members []Identity
	}
	savedEvent struct {
		generation int32
		err        error
	}
	// tickEvent says only that time has passed. It is due at classicGroup.deadline.
	tickEvent struct{}
)

// newClassicGroup resumes a stored membership. Each member gets a whole session to find the new leader.
func newClassicGroup(name string, cfg *Config, now shard.Time, stored membership) *classicGroup {
	r := &classicGroup{
		name: name, initialDelay: cfg.InitialDelay, membersMax: cfg.MembersMax,
		state: StateEmpty, generation: stored.Generation,
		protocolType: stored.ProtocolType, protocol: stored.Protocol, leader: stored.Leader,
		byID: map[string]*member{}, byInstance: map[string]*member{},
		invited: map[string]shard.Time{}, support: map[string]int{},
		phaseEnd: never, now: now,
	}
	for _, s := range stored.Members {
		r.state = StateStable
		r.add(&member{storedMember: s, synced: true})
	}
	if r.downgraded = stored.Downgraded; r.downgraded {
		r.prepare()
	}
	return r
}

func (r *classicGroup) step(now shard.Time, e event) effects {
	r.now, r.fx = now, effects{}
	e.applyTo(r)
	r.completeJoin()
	return r.fx
}

// deadline returns when the next tick is due.
func (r *classicGroup) deadline() shard.Time {
	next := r.phaseEnd
	if r.quietEnd != 0 {
		next = min(next, r.quietEnd)
	}
	for _, lapses := range r.invited {
		next = min(next, lapses)
	}
	for _, m := range r.members {
		if !m.waiting() {
			next = min(next, m.expires)
		}
	}
	return next
}

func (r *classicGroup) idle() bool { return len(r.members) == 0 && len(r.invited) == 0 }

// waiting reports whether the member is blocked on us, and so cannot send heartbeats.
func (m *member) waiting() bool { return m.joining != 0 || m.syncing != 0 }

func (m *member) metadata(protocol string) []byte {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

func (r *classicGroup) renew(m *member) { m.expires = r.now.Add(millis(m.SessionMs)) }

// answer replies to the request that holds *t, if any, and clears *t.
func (r *classicGroup) answer(t *ticket, reply any, err error) {
	if *t != 0 {
		r.fx.answers = append(r.fx.answers, answer{*t, reply, err})
		*t = 0
	}
}

func (r *classicGroup) add(m *member) {
	r.members = append(r.members, m)
	r.byID[m.ID] = m
	if m.InstanceID != "" {
		r.byInstance[m.InstanceID] = m
	}
	r.tally(m.Protocols, +1)
	r.renew(m)
}

func (r *classicGroup) remove(m *member) {
	gone := fault.New(fault.UnknownMember, "member %q has left group %q", m.ID, r.name)
	r.answer(&m.joining, nil, gone)
	r.answer(&m.syncing, nil, gone)
	r.members = slices.DeleteFunc(r.members, func(other *member) bool { return other == m })
	delete(r.byID, m.ID)
	delete(r.byInstance, m.InstanceID)
	r.tally(m.Protocols, -1)
}

// removeIf removes the members that match, and reports whether there were any.
func (r *classicGroup) removeIf(match func(*member) bool) bool {
	before := len(r.members)
	for _, m := range slices.Clone(r.members) {
		if match(m) {
			r.remove(m)
		}
	}
	return len(r.members) < before
}

func (r *classicGroup) tally(protocols []Protocol, sign int) {
	r.bytes += sign * protocolBytes(protocols)
	for _, p := range protocols {
		count(r.support, p.Name, sign)
	}
}

func protocolBytes(protocols []Protocol) (n int) {
	for _, p := range protocols {
		n += len(p.Name) + len(p.Metadata)
	}
	return n
}

func sameProtocols(a, b []Protocol) bool {
	return slices.EqualFunc(a, b, func(a, b Protocol) bool { return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata) })
}

// find returns the member that a request names.
func (r *classicGroup) find(memberID, instanceID string) (*member, error) {
	m := r.byID[memberID]
	if instanceID != "" {
		if m = r.byInstance[instanceID]; m != nil && m.ID != memberID {
			return nil, fencedInstance(r.name, instanceID)
		}
	}
	if m == nil {
		return nil, unknownMember(r.name, memberID)
	}
	return m, nil
}

// findCurrent is find for a request that must belong to the current generation.
func (r *classicGroup) findCurrent(who Identity) (*member, error) {
	m, err := r.find(who.MemberID, who.InstanceID)
	if err == nil && who.Generation != r.generation {
		return nil, staleGeneration(r.name, who.Generation, r.generation)
	}
	return m, err
}

func unknownMember(group, id string) error {
	return fault.New(fault.UnknownMember, "group %q has no member %q; join it again", group, id)
}

func staleGeneration(group string, given, current int32) error {
	return fault.New(fault.IllegalGeneration, "group %q is in generation %d, not %d; join it again", group, current, given)
}

func fencedInstance(group, instanceID string) error {
	return fault.New(fault.FencedInstance, "another client has joined group %q with group.instance.id %q", group, instanceID)
}

func rebalancing(group string) error {
	return fault.New(fault.RebalanceInProgress, "group %q is rebalancing; join it again", group)
}

func tooManyBytes(group string) error {
	return fault.New(fault.GroupFull, "the subscriptions of group %q would pass the limit of %d bytes", group, groupBytesMax)
}

func noSharedProtocol(group string) error {
	return fault.New(fault.InconsistentProtocol, "the client shares no protocol with the members of group %q; give them an assignor in common", group)
}

// heartbeat renews a session. It has no effects, since it can only put a deadline off.
func (r *classicGroup) heartbeat(now shard.Time, who Identity) error {
	return r.touch(now, who, StatePreparing)
}

// admitCommit checks a member's commit, which renews its session too. Members commit while a
// rebalance is prepared, to hand over, but not while they are waiting for their assignments.
func (r *classicGroup) admitCommit(now shard.Time, who Identity) error {
	return r.touch(now, who, StateCompleting)
}

func (r *classicGroup) touch(now shard.Time, who Identity, refusedIn State) error {
	m, err := r.findCurrent(who)
	if err != nil {
		return err
	}
	r.now = now
	r.renew(m)
	if r.state == refusedIn {
		return rebalancing(r.name)
	}
	return nil
}

// stored returns the membership in the form that outlives this leader.
func (r *classicGroup) stored() *membership {
	s := &membership{Generation: r.generation, ProtocolType: r.protocolType, Protocol: r.protocol, Leader: r.leader, Downgraded: r.downgraded}
	for _, m := range r.members {
		s.Members = append(s.Members, m.storedMember)
	}
	slices.SortFunc(s.Members, func(a, b storedMember) int { return compareID(a, b.ID) })
	return s
}

// describe lists the members. Subscriptions and assignments are given only if they are settled.
func (r *classicGroup) describe(settled bool) []MemberInfo {
	infos := make([]MemberInfo, len(r.members))
	for i, m := range r.members {
		infos[i] = MemberInfo{ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost}
		if settled {
			infos[i].Metadata, infos[i].Assignment = m.metadata(r.protocol), m.Assignment
		}
	}
	return infos
}
