package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/machine/group/assignor"
)

// A member reaches its target in steps, each at a heartbeat of its own. It first gives up what is
// no longer its own, then enters the assignment's epoch, and takes each partition once nobody has it.
// What it keeps is never touched, so no member waits for another except over a partition that moves.

// advance brings the targets up to date, if they may be, and takes a member its next step.
// owned is what the member says that it has, in order, or nil if it has not said.
func (g *consumerGroup) advance(m *consumer, owned []TopicPartition) {
	if g.topicsHash != g.epochs.TopicsHash {
		g.raiseEpoch()
	}
	// The pause lets a crowd of newcomers share one assignment, which costs as much as the whole group.
	if g.epochs.Assignment < g.epochs.Group && g.now >= g.nextAssignment {
		g.assign()
		g.nextAssignment = g.now.Add(g.timing.AssignmentInterval)
	}
	g.reconcile(m, owned)
}

// ordered returns the static members by instance ID, so that a restart does not move them, and then the others.
func (g *consumerGroup) ordered() []*consumer {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *consumer) int {
		if (a.InstanceID == "") != (b.InstanceID == "") {
			return cmp.Compare(b.InstanceID, a.InstanceID)
		}
		return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
	})
}

func (g *consumerGroup) assign() {
	members := g.ordered()
	last, subscribers := make(assignor.Assignment, len(members)), map[*subscribedTopic][]int{}
	for i, m := range members {
		last[i] = m.Target
		for _, name := range m.subscribed() {
			if t := g.topics[name]; t.Partitions > 0 {
				subscribers[t] = append(subscribers[t], i)
			}
		}
	}
	var topics []assignor.Topic
	for t, indexes := range subscribers {
		topics = append(topics, assignor.Topic{ID: t.ID, Partitions: t.Partitions, Subscribers: indexes})
	}
	slices.SortFunc(topics, func(a, b assignor.Topic) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	divide := assignor.Named(g.assignor())
	if g.shared() {
		divide = assignor.Simple
	}
	for i, target := range divide(topics, last) {
		if m := members[i]; !slices.Equal(m.Target, target) {
			m.Target = target
			g.touch(m)
		}
	}
	g.epochs.Assignment, g.dirty = g.epochs.Group, true
	g.assignments++
}

// settled reports whether a member has reached its target.
func (g *consumerGroup) settled(m *consumer) bool {
	return m.Epoch == g.epochs.Assignment && len(m.Revoking) == 0 && !m.Awaiting
}

func contains(partitions []TopicPartition, p TopicPartition) bool {
	_, ok := slices.BinarySearchFunc(partitions, p, assignor.Compare)
	return ok
}

func sortedPartitions(partitions []TopicPartition) []TopicPartition {
	sorted := slices.Clone(partitions) // It keeps nil apart from empty.
	slices.SortFunc(sorted, assignor.Compare)
	return slices.Compact(sorted)
}

func (g *consumerGroup) reconcile(m *consumer, owned []TopicPartition) {
	mayOwn := func(held grant) bool { return owned == nil || contains(owned, held.Partition) }
	if slices.ContainsFunc(m.Revoking, mayOwn) || g.settled(m) && g.epochs.Assignment == g.epochs.Group {
		return
	}
	target, next := g.wanted(m), m.storedConsumer
	next.Assigned, next.Revoking, next.Awaiting = nil, nil, false
	for _, held := range m.Assigned {
		if contains(target, held.Partition) {
			next.Assigned = append(next.Assigned, held)
		} else {
			next.Revoking = append(next.Revoking, held)
		}
	}
	if slices.ContainsFunc(next.Revoking, mayOwn) {
		g.setDue(m)
	} else {
		next.Assigned, next.Revoking, m.due = nil, nil, never
		if m.Epoch != g.epochs.Assignment {
			next.Epoch, next.PreviousEpoch = g.epochs.Assignment, m.Epoch
		}
		for _, p := range target {
			if held, ok := findGrant(m.Assigned, p); ok {
				next.Assigned = append(next.Assigned, held)
			} else if owner := g.owners[p]; owner == nil || owner == m || g.shared() {
				next.Assigned = append(next.Assigned, grant{Partition: p, Since: next.Epoch})
			} else {
				next.Awaiting = true
			}
		}
	}
	if next.Epoch != m.Epoch || next.Awaiting != m.Awaiting || !slices.Equal(next.Assigned, m.Assigned) || !slices.Equal(next.Revoking, m.Revoking) {
		g.store(m, next)
	}
}

// wanted is a member's target, less the topics that it has given up since that was worked out.
func (g *consumerGroup) wanted(m *consumer) []TopicPartition {
	if g.epochs.Assignment == g.epochs.Group {
		return m.Target
	}
	subscribed := map[TopicID]bool{}
	for _, name := range m.subscribed() {
		subscribed[g.topics[name].ID] = true
	}
	return slices.DeleteFunc(slices.Clone(m.Target), func(p TopicPartition) bool { return !subscribed[p.Topic] })
}

// store changes a member's epoch and partitions.
func (g *consumerGroup) store(m *consumer, next storedConsumer) {
	g.release(m)
	m.storedConsumer = next
	g.claim(m)
	g.touch(m)
}

func (g *consumerGroup) claim(m *consumer) {
	for _, held := range slices.Concat(m.Assigned, m.Revoking) {
		g.owners[held.Partition] = m
	}
}

func (g *consumerGroup) release(m *consumer) {
	for _, held := range slices.Concat(m.Assigned, m.Revoking) {
		delete(g.owners, held.Partition)
	}
}
