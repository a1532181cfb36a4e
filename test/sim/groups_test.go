package sim

import (
	"errors"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
)

// consumers is what the members of a Kafka group did and were told.
type consumers struct {
	members map[int]*member // by client; only that client touches one
	dead    []group.Identity

	owners       map[int32]string // the member that each generation gave the partition to
	generation   int32            // the newest in which a member got its assignment
	commits      []*commit
	committedMax int64 // the highest offset that was sent
}

type member struct {
	group.Identity
	synced, owns bool
}

// commit is one attempt. Its index in consumers.commits goes with it as metadata.
type commit struct {
	generation int32
	offset     int64
	refused    bool
	// doneBefore is the index of the first commit that was sent after this one succeeded, or zero.
	doneBefore int
}

func newConsumers() consumers {
	return consumers{members: map[int]*member{}, owners: map[int32]string{}}
}

// atCoordinator returns the call as made to the node that its own node takes for the group's coordinator.
func (c call) atCoordinator() call {
	if id := c.Driver().Leader(c.View().GroupShard(groupName)).Node; id != 0 {
		if p := c.nodes[id-1].process.Load(); p != nil {
			c.process = p
		}
	}
	return c
}

func (c call) member() (m *member) {
	c.locked(func() {
		if c.queue.members[c.client] == nil {
			c.queue.members[c.client] = new(member)
		}
		m = c.queue.members[c.client]
	})
	return m
}

// consume takes one step of a member's life. Members also leave, die, and commit after their death.
func (c call) consume() (err error) {
	c, q, m := c.atCoordinator(), c.queue, c.member()
	switch luck := c.random.IntN(60); {
	case !m.synced:
		err = c.join(m)
	case luck == 0:
		_, err = c.LeaveGroup(c.ctx, &group.LeaveRequest{Group: groupName, Members: []group.Identity{m.Identity}})
		fallthrough
	case luck == 1:
		c.locked(func() { q.dead = append(q.dead, m.Identity) })
		*m = member{}
	case luck < 10:
		var ghost group.Identity
		c.locked(func() {
			if len(q.dead) > 0 && q.dead[0].Generation < q.generation {
				ghost, q.dead = q.dead[0], q.dead[1:]
			}
		})
		if ghost.MemberID != "" {
			return c.commit(ghost, 0)
		}
	default:
		if err = c.Heartbeat(c.ctx, &group.HeartbeatRequest{Group: groupName, Member: m.Identity}); err == nil && m.owns {
			err = c.advance(m)
		}
	}
	m.heed(err)
	return err
}

// heed does what a Kafka consumer does about an error.
func (m *member) heed(err error) {
	if errors.Is(err, fault.UnknownMember) {
		*m = member{}
	} else if errors.Is(err, fault.RebalanceInProgress) || errors.Is(err, fault.IllegalGeneration) {
		m.synced = false
	}
}

// join checks that a generation gives the partition to one member only.
func (c call) join(m *member) error {
	joined, err := c.JoinGroup(c.ctx, &group.JoinRequest{
		Group: groupName, MemberID: m.MemberID, ClientID: c.name, SessionMs: 6000, RebalanceMs: 700,
		ProtocolType: "sim", Protocols: []group.Protocol{{Name: "one"}}, RequireID: true,
	})
	if err != nil {
		return err
	}
	if m.MemberID = joined.MemberID; joined.IDRequired {
		return c.join(m)
	}
	m.Generation = joined.Generation
	req := &group.SyncRequest{Group: groupName, Member: m.Identity, Assignments: map[string][]byte{}}
	for _, other := range joined.Members { // Each is told who the owner is.
		req.Assignments[other.ID] = []byte(joined.Members[int(m.Generation)%len(joined.Members)].ID)
	}
	synced, err := c.SyncGroup(c.ctx, req)
	if err != nil {
		return err
	}
	q, owner := c.queue, string(synced.Assignment)
	m.synced, m.owns = true, owner == m.MemberID
	c.locked(func() {
		if before, ok := q.owners[m.Generation]; owner == "" || ok && before != owner {
			c.t.Errorf("generation %d gave the partition to %q, and to %q", m.Generation, before, owner)
		}
		q.owners[m.Generation], q.generation = owner, max(q.generation, m.Generation)
	})
	c.count("group assignments", 1)
	return nil
}

// advance reads on from the group's position, and commits.
func (c call) advance(m *member) error {
	from, err := c.position()
	if err != nil {
		return err
	}
	q := c.queue
	reply, err := partition.Read.Call(c.ctx, c.Driver(), q.Shard, &partition.ReadRequest{From: from, To: -1, MaxRecords: 10, SkipDeleted: true})
	if err != nil {
		return err
	}
	c.locked(func() {
		if reply.Ends.Start > q.committedMax {
			c.t.Errorf("retention deleted up to offset %d, and the group has committed at most %d", reply.Ends.Start, q.committedMax)
		}
	})
	for _, r := range reply.Records {
		c.saw(q.Partition, r.Offset, r.Value)
	}
	return c.commit(m.Identity, reply.Next)
}

// position fetches the group's offset, and checks that no commit which is known to be later has been lost.
func (c call) position() (int64, error) {
	q, last := c.queue, -1
	var newest commit
	c.locked(func() {
		for i, sent := range q.commits {
			if sent.doneBefore != 0 {
				last, newest = i, *sent
			}
		}
	})
	positions, err := c.GroupOffsets(c.ctx, groupName, true, nil)
	if err != nil || len(positions) == 0 {
		if err == nil && last >= 0 {
			c.t.Errorf("the group has no position, after it committed offset %d", newest.offset)
		}
		return 0, err
	}
	var index int
	if _, err := fmt.Sscan(positions[0].Metadata, &index); err != nil {
		c.t.Errorf("the group's position has the metadata %q", positions[0].Metadata)
	}
	c.locked(func() {
		found := q.commits[index]
		if found.offset != positions[0].Offset || found.refused || found.generation < newest.generation || found.doneBefore != 0 && found.doneBefore <= last {
			c.t.Errorf("the group is at offset %d by commit %d, %+v, after commit %d, %+v", positions[0].Offset, index, *found, last, newest)
		}
	})
	return positions[0].Offset, nil
}

// commit checks that no member commits once a later generation has its assignments.
func (c call) commit(who group.Identity, offset int64) error {
	q, sent := c.queue, &commit{generation: who.Generation, offset: offset}
	at := group.Offset{Partition: q.Partition, Offset: offset, LeaderEpoch: -1}
	var stale bool
	c.locked(func() {
		stale, at.Metadata = who.Generation < q.generation, fmt.Sprint(len(q.commits))
		q.commits, q.committedMax = append(q.commits, sent), max(q.committedMax, offset)
	})
	err := c.CommitOffsets(c.ctx, groupName, who, []group.Offset{at}, nil)[0]
	switch {
	case err == nil && stale:
		c.t.Errorf("%s committed in generation %d, after a later one had begun", who.MemberID, who.Generation)
	case err == nil:
		c.locked(func() { sent.doneBefore = len(q.commits) })
		c.count("group commits", 1)
	case errors.Is(err, fault.UnknownMember), errors.Is(err, fault.IllegalGeneration):
		c.locked(func() { sent.refused = true })
		c.count("stale commits refused", 1)
	}
	return err
}

// consumeAlone takes a step of the one member that outlives the others, and fails until it has committed an offset.
func (c call) consumeAlone(end int64) (err error) {
	c.client = -1
	c, m := c.atCoordinator(), c.member()
	defer func() { m.heed(err) }()
	if !m.synced {
		if err := c.join(m); err != nil {
			return err
		}
	}
	if err := c.Heartbeat(c.ctx, &group.HeartbeatRequest{Group: groupName, Member: m.Identity}); err != nil {
		return err
	}
	if !m.owns {
		return errors.New("a dead member still has the partition")
	}
	if err := c.advance(m); err != nil {
		return err
	}
	at, err := c.position()
	if err == nil && at < end {
		err = fmt.Errorf("the group is at offset %d of %d", at, end)
	}
	return err
}
