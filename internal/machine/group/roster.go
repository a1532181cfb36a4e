package group

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group/assignor"
	"github.com/oncelog/oncelog/internal/shard"
)

var enrollOp = shard.DefineDecision[enrollCommand, shard.None](&commands, 0x0347, "group.enroll", (*state).enroll).Since(shard.Rules2)

// roster is the replicated membership of a group that uses the consumer protocol, or of a queue.
type roster struct {
	epochs  epochs
	members map[string]*storedConsumer
}

func newRoster(e epochs) *roster { return &roster{epochs: e, members: map[string]*storedConsumer{}} }

// with applies a save to a roster, which may be nil, and returns it.
func (r *roster) with(c *enrollCommand) *roster {
	if r == nil || c.Whole {
		r = newRoster(c.Epochs)
	}
	r.epochs = c.Epochs
	for _, id := range c.Removed {
		delete(r.members, id)
	}
	for _, m := range c.Members {
		r.members[m.ID] = &m
	}
	return r
}

// epochs says how far a group has got. Group rises with each change of members, subscriptions
// or topics, and Assignment catches up with it when the members' targets are worked out.
type epochs struct {
	Group      int32 `cbor:"1,keyasint"`
	Assignment int32 `cbor:"2,keyasint"`
	// TopicsHash stands for the subscribed topics' IDs and sizes, as they were when Group last rose.
	TopicsHash uint64 `cbor:"3,keyasint,omitempty"`
}

// storedConsumer is a member. Its slices are in order, and are never changed in place.
type storedConsumer struct {
	ID          string `cbor:"1,keyasint"`
	InstanceID  string `cbor:"2,keyasint,omitempty"`
	Rack        string `cbor:"3,keyasint,omitempty"`
	ClientID    string `cbor:"4,keyasint"`
	ClientHost  string `cbor:"5,keyasint"`
	SessionMs   int32  `cbor:"6,keyasint"`
	RebalanceMs int32  `cbor:"7,keyasint"`

	Topics   []string `cbor:"8,keyasint,omitempty"`
	Pattern  string   `cbor:"9,keyasint,omitempty"`
	Matched  []string `cbor:"10,keyasint,omitempty"`
	Assignor string   `cbor:"11,keyasint,omitempty"`
	// Protocols are those of a member that speaks the classic protocol. Others have none.
	Protocols []Protocol `cbor:"12,keyasint,omitempty"`

	Epoch         int32            `cbor:"13,keyasint"`
	PreviousEpoch int32            `cbor:"14,keyasint,omitempty"`
	Target        []TopicPartition `cbor:"15,keyasint,omitempty"`
	Assigned      []grant          `cbor:"16,keyasint,omitempty"`
	Revoking      []grant          `cbor:"17,keyasint,omitempty"` // it has been told to give these up
	Awaiting      bool             `cbor:"18,keyasint,omitempty"` // others still had some of its target
}

// grant is a partition that a member has had since an epoch.
type grant struct {
	_         struct{} `cbor:",toarray"`
	Partition TopicPartition
	Since     int32
}

func findGrant(grants []grant, p TopicPartition) (grant, bool) {
	i, ok := slices.BinarySearchFunc(grants, p, func(g grant, p TopicPartition) int { return assignor.Compare(g.Partition, p) })
	if !ok {
		return grant{}, false
	}
	return grants[i], true
}

// partitionsOf never returns nil.
func partitionsOf(grants []grant) []TopicPartition {
	partitions := make([]TopicPartition, len(grants))
	for i, g := range grants {
		partitions[i] = g.Partition
	}
	return partitions
}

func (m *storedConsumer) classic() bool { return len(m.Protocols) > 0 }

// hasHad reports whether the member has had each of some partitions ever since an epoch.
func (m *storedConsumer) hasHad(partitions []TopicPartition, epoch int32) bool {
	for _, p := range partitions {
		g, ok := findGrant(m.Assigned, p)
		if !ok {
			g, ok = findGrant(m.Revoking, p)
		}
		if !ok || g.Since > epoch {
			return false
		}
	}
	return true
}

// admitsCommit accepts the member's epoch, and an earlier one for partitions that it has had ever since.
// A commit may cross the heartbeat that raises the epoch, and refusing it would abort a transaction.
func (m *storedConsumer) admitsCommit(group string, epoch int32, partitions []TopicPartition) error {
	if epoch == m.Epoch || epoch < m.Epoch && m.hasHad(partitions, epoch) {
		return nil
	}
	return m.stale(group, epoch)
}

func (m *storedConsumer) stale(group string, epoch int32) error {
	if m.classic() {
		return staleGeneration(group, epoch, m.Epoch)
	}
	return fault.New(fault.StaleMemberEpoch, "member %q of group %q is in epoch %d, not %d; try again after a heartbeat", m.ID, group, m.Epoch, epoch)
}

// admits refuses a commit that the leader checked before its member was removed or lost a partition.
func (r *roster) admits(c *commitCommand) error {
	who := c.Member
	if who.MemberID == "" || who.Generation > r.epochs.Group { // The group has since become a classic one.
		return nil
	}
	m := r.members[who.MemberID]
	if m == nil {
		return unknownMember(c.Group, who.MemberID)
	}
	if who.Generation < m.Epoch && len(c.Partitions) == 0 { // It was checked while the group was a classic one.
		return m.stale(c.Group, who.Generation)
	}
	return m.admitsCommit(c.Group, who.Generation, c.Partitions)
}

// enrollCommand stores the members that have changed, so that its size follows the change and not the group.
type enrollCommand struct {
	Group   string           `cbor:"1,keyasint"`
	Epochs  epochs           `cbor:"2,keyasint"`
	Members []storedConsumer `cbor:"3,keyasint,omitempty"`
	Removed []string         `cbor:"4,keyasint,omitempty"`
	// Term and Serial order it among the group's saves. It repeats any earlier one that may have failed.
	Term   uint64 `cbor:"5,keyasint"`
	Serial uint64 `cbor:"6,keyasint"`
	// Whole says that the group has no members but these.
	Whole bool `cbor:"7,keyasint,omitempty"`
	// Queue, unless zero, says that the group is a share group, and is its incarnation.
	Queue uint64 `cbor:"8,keyasint,omitempty"`
}

func (s *state) enroll(e *shard.Entry, c *enrollCommand) (*shard.None, error) {
	if c.Term != e.Term {
		return nil, errNotLeading
	}
	if c.Queue != 0 {
		s.enrollInQueue(c)
		return &shard.None{}, nil
	}
	if err := s.refuseQueue(c.Group); err != nil {
		return nil, err
	}
	g := s.ensureGroup(c.Group)
	if g.membership.Term == e.Term && g.membership.Serial > c.Serial {
		return &shard.None{}, nil
	}
	if g.memberCount() == 0 && len(c.Members) > 0 {
		g.fenceReaders()
	}
	g.membership = membership{Generation: c.Epochs.Group, ProtocolType: consumerProtocol, Term: c.Term, Serial: c.Serial, Clock: e.Clock}
	g.roster = g.roster.with(c)
	return &shard.None{}, nil
}
