package group

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group/assignor"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// firstEpoch is that of a new group, whose assignment is empty.
	firstEpoch = 1
	// sweepPause is the least time between two searches of a group for members that are overdue.
	sweepPause = 100 * time.Millisecond
)

// consumerGroup is one group's side of Kafka's consumer protocol, or of the share protocol. It has no clock, randomness,
// lock or I/O, and knows nothing of offsets. Its caller makes the changes durable before it passes on any answer.
type consumerGroup struct {
	name       string
	membersMax int
	epochs     epochs
	// queue, unless zero, makes this a share group, and is its incarnation. Its members own nothing.
	queue uint64

	members    map[string]*consumer
	byInstance map[string]*consumer
	owners     map[TopicPartition]*consumer // of what is assigned or being revoked

	// These sum up the members, so that no heartbeat has to visit the others.
	topics     map[string]*subscribedTopic
	topicsHash uint64
	votes      map[string]int // for assignors
	support    map[string]int // for the protocols of classic members
	classics   int
	bytes      int

	now            shard.Time
	metadata       Metadata // nil until the first request
	timing         Timing
	nextAssignment shard.Time // the earliest that targets may be worked out again
	nextSweep      shard.Time // no member is overdue before it
	assignments    uint64     // worked out since the caller last counted them

	unsaved map[string]bool // the IDs of the members that have changed or gone
	dirty   bool            // those, or the epochs, have yet to be saved
	whole   bool            // the next save replaces whatever is stored
}

type consumer struct {
	storedConsumer
	expires   shard.Time // the end of its session
	due       shard.Time // when it must have given up partitions or, if classic, have joined or synced
	matchedAt uint64     // the index of the metadata that Matched comes from
}

type subscribedTopic struct {
	Topic       // zero while there is none of the name
	subscribers int
}

func (t Topic) hash() uint64 {
	if t.Partitions == 0 {
		return 0
	}
	return xxhash.Sum64(binary.BigEndian.AppendUint32(t.ID[:], uint32(t.Partitions)))
}

// newConsumerGroup resumes a roster. Each member gets a whole session to find the new leader.
func newConsumerGroup(name string, cfg *Config, now shard.Time, stored *roster) *consumerGroup {
	g := &consumerGroup{
		name: name, membersMax: cfg.ConsumersMax, epochs: stored.epochs, now: now, nextSweep: never,
		members: map[string]*consumer{}, byInstance: map[string]*consumer{}, owners: map[TopicPartition]*consumer{},
		topics: map[string]*subscribedTopic{}, votes: map[string]int{}, support: map[string]int{}, unsaved: map[string]bool{},
	}
	for _, s := range stored.members {
		if m := g.add(*s); len(m.Revoking) > 0 {
			g.setDue(m)
		}
	}
	g.whole = len(g.members) == 0
	g.unsaved, g.dirty = map[string]bool{}, false
	return g
}

func (g *consumerGroup) shared() bool { return g.queue != 0 }

// observe gives the group the time and the metadata that the next request is to be judged by.
func (g *consumerGroup) observe(now shard.Time, md Metadata) {
	known := g.metadata != nil && g.metadata.Index() == md.Index()
	if g.now, g.metadata = now, md; known {
		return
	}
	if g.shared() {
		g.timing = md.ShareTiming(g.name)
	} else {
		g.timing = md.Timing(g.name)
	}
	for name, t := range g.topics {
		g.resolve(t, md.Topic(name))
	}
}

func (g *consumerGroup) resolve(t *subscribedTopic, to Topic) {
	g.topicsHash += to.hash() - t.hash()
	t.Topic = to
}

// subscribed returns, in order, the names that the member lists and those that its pattern matches.
func (m *storedConsumer) subscribed() []string {
	if len(m.Matched) == 0 {
		return m.Topics
	}
	return sortedSet(slices.Concat(m.Topics, m.Matched))
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// size is what a member counts for against groupBytesMax.
func (m *storedConsumer) size() int {
	const perName = 16
	n := len(m.ID) + len(m.InstanceID) + len(m.Rack) + len(m.ClientID) + len(m.Pattern) + protocolBytes(m.Protocols)
	for _, names := range [][]string{m.Topics, m.Matched} {
		for _, name := range names {
			n += len(name) + perName
		}
	}
	return n
}

func count(counts map[string]int, key string, sign int) {
	if counts[key] += sign; counts[key] == 0 {
		delete(counts, key)
	}
}

// tally adds a member to the group's sums, or takes it out.
func (g *consumerGroup) tally(m *consumer, sign int) {
	g.bytes += sign * m.size()
	if m.Assignor != "" {
		count(g.votes, m.Assignor, sign)
	}
	if m.classic() {
		g.classics += sign
	}
	for _, p := range m.Protocols {
		count(g.support, p.Name, sign)
	}
	for _, name := range m.subscribed() {
		t := g.topics[name]
		if t == nil {
			t = &subscribedTopic{}
			if g.topics[name] = t; g.metadata != nil {
				g.resolve(t, g.metadata.Topic(name))
			}
		}
		if t.subscribers += sign; t.subscribers == 0 {
			g.resolve(t, Topic{})
			delete(g.topics, name)
		}
	}
}

func (g *consumerGroup) touch(m *consumer) { g.unsaved[m.ID], g.dirty = true, true }

func (g *consumerGroup) add(s storedConsumer) *consumer {
	m := &consumer{storedConsumer: s, due: never}
	g.members[m.ID] = m
	if m.InstanceID != "" {
		g.byInstance[m.InstanceID] = m
	}
	g.claim(m)
	g.tally(m, +1)
	g.renew(m)
	g.touch(m)
	return m
}

func (g *consumerGroup) drop(m *consumer) {
	delete(g.members, m.ID)
	delete(g.byInstance, m.InstanceID)
	g.release(m)
	g.tally(m, -1)
	g.touch(m)
}

// remove frees a member's partitions for the others.
func (g *consumerGroup) remove(m *consumer) {
	g.drop(m)
	if !g.onlyClassic() { // Otherwise the group is about to become a classic one, whose members keep their generation.
		g.raiseEpoch()
	}
	if len(g.members) == 0 {
		g.epochs.Assignment = g.epochs.Group
	}
}

func (g *consumerGroup) onlyClassic() bool { return g.classics > 0 && g.classics == len(g.members) }

func (g *consumerGroup) raiseEpoch() {
	g.epochs.Group++
	g.epochs.TopicsHash, g.dirty = g.topicsHash, true
}

// update puts next in the place of old, which is nil for a newcomer. It refuses what the group has no room for.
func (g *consumerGroup) update(old *consumer, next storedConsumer) (*consumer, error) {
	size := g.bytes + next.size()
	if old != nil {
		size -= old.size()
	} else if len(g.members) >= g.membersMax {
		setting := "group.consumer.max.size"
		if g.shared() {
			setting = "group.share.max.size"
		}
		return nil, fault.New(fault.GroupFull, "group %q has its limit of %d members; raise %s", g.name, g.membersMax, setting)
	}
	if size > groupBytesMax {
		return nil, tooManyBytes(g.name)
	}
	before := g.assignor()
	changed := old == nil || !slices.Equal(old.Topics, next.Topics) || old.Pattern != next.Pattern || !slices.Equal(old.Matched, next.Matched)
	if old != nil {
		g.drop(old)
	}
	m := g.add(next)
	if old != nil && old.ID == m.ID {
		m.due, m.matchedAt = old.due, old.matchedAt
	}
	if changed || g.assignor() != before {
		g.raiseEpoch()
	}
	return m, nil
}

// assignor returns the one that most members ask for.
func (g *consumerGroup) assignor() string {
	if g.shared() {
		return assignor.Shared
	}
	winner := assignor.Default
	for name, votes := range g.votes {
		if most := g.votes[winner]; votes > most || votes == most && name > winner {
			winner = name
		}
	}
	return winner
}

// find returns the member that a request names.
func (g *consumerGroup) find(memberID, instanceID string) (*consumer, error) {
	m := g.members[memberID]
	if instanceID != "" {
		if m = g.byInstance[instanceID]; m != nil && m.ID != memberID {
			return nil, fencedInstance(g.name, instanceID)
		}
	}
	if m == nil {
		return nil, unknownMember(g.name, memberID)
	}
	return m, nil
}

func (g *consumerGroup) renew(m *consumer) {
	m.expires = g.now.Add(millis(m.SessionMs))
	g.nextSweep = min(g.nextSweep, m.expires)
}

func (g *consumerGroup) setDue(m *consumer) {
	m.due = g.now.Add(millis(m.RebalanceMs))
	g.nextSweep = min(g.nextSweep, m.due)
}

// sweep removes the members that are overdue. It is due at nextSweep.
func (g *consumerGroup) sweep(now shard.Time) {
	g.now, g.nextSweep = now, never
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		m := g.members[id]
		if deadline := min(m.expires, m.due); deadline <= now {
			g.remove(m)
		} else {
			g.nextSweep = min(g.nextSweep, max(deadline, now.Add(sweepPause)))
		}
	}
}

// takeChanges returns what has yet to be saved.
func (g *consumerGroup) takeChanges() *enrollCommand {
	c := &enrollCommand{Group: g.name, Epochs: g.epochs, Whole: g.whole, Queue: g.queue}
	for _, id := range slices.Sorted(maps.Keys(g.unsaved)) {
		if m := g.members[id]; m != nil {
			c.Members = append(c.Members, m.storedConsumer)
		} else {
			c.Removed = append(c.Removed, id)
		}
	}
	g.unsaved, g.dirty, g.whole = map[string]bool{}, false, false
	return c
}

// putBack makes the next save repeat one that failed.
func (g *consumerGroup) putBack(c *enrollCommand) {
	for _, m := range c.Members {
		g.unsaved[m.ID] = true
	}
	for _, id := range c.Removed {
		g.unsaved[id] = true
	}
	g.dirty, g.whole = true, c.Whole
}

func (g *consumerGroup) state() State {
	if len(g.members) == 0 {
		return StateEmpty
	}
	if g.shared() {
		return StateStable
	}
	if g.epochs.Assignment < g.epochs.Group {
		return StateAssigning
	}
	for _, m := range g.members {
		if !g.settled(m) {
			return StateReconciling
		}
	}
	return StateStable
}

func (g *consumerGroup) describe() *ConsumersDescription {
	d := &ConsumersDescription{State: g.state(), Epoch: g.epochs.Group, AssignmentEpoch: g.epochs.Assignment, Assignor: g.assignor()}
	for _, m := range g.ordered() {
		d.Members = append(d.Members, ConsumerInfo{
			ID: m.ID, InstanceID: m.InstanceID, Rack: m.Rack, ClientID: m.ClientID, ClientHost: m.ClientHost, Epoch: m.Epoch,
			Topics: m.Topics, Pattern: m.Pattern, Target: m.Target, Classic: m.classic(),
			Assigned: sortedPartitions(partitionsOf(slices.Concat(m.Assigned, m.Revoking))),
		})
	}
	return d
}

func (g *consumerGroup) subscribes(topic string) bool { return g.topics[topic] != nil }
