package group

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

func (m *Machine) commit(ctx context.Context, req *CommitRequest) (*shard.None, error) {
	// Kafka lets a client that assigns its own partitions commit under the empty name.
	if req.Group != "" {
		if err := CheckName(req.Group); err != nil {
			return nil, err
		}
	}
	c := &commitCommand{Group: req.Group, Member: req.Member, Offsets: req.Offsets, Txn: req.Txn}
	c.Member.BeforeEpochs = false
	var protecting []int
	for i, at := range req.Offsets {
		if m.cfg.Partitions.Standing(req.Group, at.Partition) == Protecting {
			protecting = append(protecting, i)
		}
	}
	var holdFirst bool
	l, err := m.asLeader(func(l *leaderState) error {
		m.stats.Commits++
		holdFirst = slices.ContainsFunc(protecting, func(i int) bool { return m.state.needsHold(req.Group, &req.Offsets[i]) })
		return m.admitCommit(l, req, c)
	})
	if err != nil || len(req.Offsets) == 0 {
		return &shard.None{}, err
	}
	c.Term = l.term
	store := func(ctx context.Context) (*commitResult, error) {
		return withRoom(ctx, m, req.Group, func() (*commitResult, error) { return propose(ctx, m, commitOp, c) })
	}
	if !holdFirst {
		c.Unheld = protecting
		result, err := store(ctx)
		if err != nil || !result.NeedsHold {
			return &shard.None{}, err
		}
	}
	c.Unheld = nil
	held := make([]Offset, len(protecting))
	for j, i := range protecting {
		held[j] = req.Offsets[i]
	}
	return &shard.None{}, m.withHolds(ctx, l, req.Group, held, func(ctx context.Context, _ []Extent) error {
		_, err := store(ctx)
		return err
	})
}

// admitCommit decides whether a commit comes from someone who may make it, and gives c what Apply needs to check that again.
func (m *Machine) admitCommit(l *leaderState, req *CommitRequest, c *commitCommand) error {
	g, who := l.live[req.Group], req.Member
	// Old transactional producers name no member, even when their consumer is one.
	outside := who.Generation < 0 && (l.memberCount(req.Group) == 0 || req.Txn != nil && who.MemberID == "")
	switch {
	case outside:
		return nil
	case l.consumers[req.Group] != nil:
		md := m.cfg.Metadata()
		for _, at := range req.Offsets {
			c.Partitions = append(c.Partitions, TopicPartition{Topic: md.Topic(at.Partition.Topic).ID, Index: at.Partition.Index})
		}
		return l.consumers[req.Group].admitCommit(who, c.Partitions)
	case g == nil && m.state.groups[req.Group] == nil:
		return unknownGroup(req.Group)
	case g == nil:
		return unknownMember(req.Group, who.MemberID)
	case req.Txn != nil:
		_, err := g.findCurrent(who)
		return err
	}
	return g.admitCommit(m.env.Self.Now(), who)
}

func (g *consumerGroup) admitCommit(who Identity, partitions []TopicPartition) error {
	m, err := g.find(who.MemberID, "")
	switch {
	case err != nil:
		return err
	case who.BeforeEpochs && !m.classic():
		return fault.New(fault.Unsupported, "a member that uses the consumer protocol must commit with version 9 or later of OffsetCommit")
	}
	return m.admitsCommit(g.name, who.Generation, partitions)
}

func (g *consumerGroup) admitFetch(who Identity) error {
	m, err := g.find(who.MemberID, "")
	if err == nil && who.Generation != m.Epoch {
		return m.stale(g.name, who.Generation)
	}
	return err
}

// intent is offsets that a group is about to move to, which no trim may pass meanwhile.
type intent struct {
	group   string
	offsets []Offset
}

// withHolds runs store, which writes positions at some offsets, so that no trim overlooks them.
// A trim worked out before the holds is refused by its partition, or shows in the extents;
// one worked out after them sees the intent, or the stored position.
func (m *Machine) withHolds(ctx context.Context, l *leaderState, name string, offsets []Offset, store func(context.Context, []Extent) error) error {
	in := &intent{name, offsets}
	m.mu.Lock()
	l.intents[in] = struct{}{}
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(l.intents, in)
	}()

	extents := make([]Extent, len(offsets))
	holds, holdCtx := errgroup.WithContext(ctx)
	holds.SetLimit(holdsAtOnce)
	for i, at := range offsets {
		holds.Go(func() (err error) {
			if extents[i], err = m.cfg.Partitions.Hold(holdCtx, at.Partition.Shard); err != nil {
				return fmt.Errorf("hold %s-%d for %q: %w", at.Partition.Topic, at.Partition.Index, name, err)
			}
			return nil
		})
	}
	if err := holds.Wait(); err != nil {
		return err
	}
	// Not the caller's context: the intent must last as long as the entry may yet be applied.
	return store(l.ctx, extents)
}

func (m *Machine) delete(ctx context.Context, req *Name) (*shard.None, error) {
	_, err := m.asLeader(func(l *leaderState) error {
		if n := l.memberCount(req.Group); n > 0 {
			return hasMembers(req.Group, n)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return propose(ctx, m, deleteOp, req)
}

func (m *Machine) deleteOffsets(ctx context.Context, req *DeleteOffsetsRequest) (*DeleteOffsetsReply, error) {
	subscribed := map[string]bool{}
	_, err := m.asLeader(func(l *leaderState) error {
		switch g, n := l.live[req.Group], l.memberCount(req.Group); {
		case n == 0 && m.state.groups[req.Group] == nil:
			return unknownGroup(req.Group)
		case n > 0 && g != nil && g.protocolType != consumerProtocol:
			return hasMembers(req.Group, n)
		case n > 0:
			reads := l.subscriptions(req.Group)
			for _, p := range req.Partitions {
				subscribed[p.Topic] = reads(p.Topic)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	reply := &DeleteOffsetsReply{Errors: make([]*fault.Error, len(req.Partitions))}
	var c forgetCommand
	for i, p := range req.Partitions {
		if subscribed[p.Topic] {
			reply.Errors[i] = fault.New(fault.GroupSubscribed, "members of group %q are reading topic %q; stop them first", req.Group, p.Topic)
		} else {
			c.Positions = append(c.Positions, positionRef{Group: req.Group, Partition: p.Shard})
		}
	}
	_, err = propose(ctx, m, forgetOp, &c)
	return reply, err
}
