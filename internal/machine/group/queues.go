package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

var (
	openQueueOp   = shard.DefineDecision[openQueueCommand, Queue](&commands, 0x0348, "group.openQueue", (*state).openQueue).Since(shard.Rules2)
	deleteQueueOp = shard.DefineDecision[DeleteQueueRequest, Queue](&commands, 0x0349, "group.deleteQueue", (*state).deleteQueue).Since(shard.Rules2)
)

// queue is the replicated record of a share group. It goes only when it is deleted.
type queue struct {
	Incarnation uint64       `cbor:"1,keyasint"`
	Topics      []QueueTopic `cbor:"2,keyasint,omitempty"` // in order of First, and never changed in place
	// Term and Serial are those of the last save of its members.
	Term   uint64 `cbor:"3,keyasint,omitempty"`
	Serial uint64 `cbor:"4,keyasint,omitempty"`
	Native bool   `cbor:"5,keyasint,omitempty"`

	roster *roster
}

func compareFirst(t QueueTopic, first shard.ID) int { return cmp.Compare(t.First, first) }

// Topic returns the queue's entry for the topic whose partition 0 is the given shard.
func (q *Queue) Topic(first shard.ID) (QueueTopic, bool) { return findTopic(q.Topics, first) }

func findTopic(topics []QueueTopic, first shard.ID) (QueueTopic, bool) {
	i, ok := slices.BinarySearchFunc(topics, first, compareFirst)
	if !ok {
		return QueueTopic{}, false
	}
	return topics[i], true
}

// lacking returns those of the wanted topics that are not among a queue's, each once.
func lacking(topics, wanted []QueueTopic) []QueueTopic {
	return sortedTopics(slices.DeleteFunc(slices.Clone(wanted), func(t QueueTopic) bool {
		_, has := findTopic(topics, t.First)
		return has
	}))
}

func sortedTopics(topics []QueueTopic) []QueueTopic {
	slices.SortStableFunc(topics, func(a, b QueueTopic) int { return compareFirst(a, b.First) })
	return slices.CompactFunc(topics, func(a, b QueueTopic) bool { return a.First == b.First })
}

func (q *queue) picture(name string) *Queue {
	return &Queue{Name: name, Incarnation: q.Incarnation, Topics: q.Topics, Native: q.Native}
}

type openQueueCommand struct {
	Request OpenQueueRequest `cbor:"1,keyasint"`
	Term    uint64           `cbor:"2,keyasint"`
	// Shard is this coordinator. One that a recovery makes in its place begins its log again, but its ID
	// has leapt past this ID and index together. So their sum is higher than any that a partition has seen.
	Shard shard.ID `cbor:"3,keyasint,omitempty"`
}

func (s *state) openQueue(e *shard.Entry, c *openQueueCommand) (*Queue, error) {
	name := c.Request.Group
	q := s.queues[name]
	switch {
	case c.Term != e.Term:
		return nil, errNotLeading
	case q != nil:
	case s.groups[name] != nil:
		return nil, notAQueue(name)
	case !c.Request.Create:
		return nil, unknownQueue(name)
	case len(s.queues) >= shardQueuesMax:
		return nil, fault.New(fault.LimitReached, "the coordinator of queue %q holds its limit of %d queues; delete unused ones", name, shardQueuesMax)
	default:
		q = &queue{Incarnation: e.Index, Native: c.Request.Native, roster: newRoster(epochs{Group: firstEpoch, Assignment: firstEpoch})}
	}
	added := lacking(q.Topics, c.Request.Topics)
	if len(added) > 0 && (len(q.Topics)+len(added) > queueTopicsMax || s.queueTopicCount+len(added) > shardQueueTopicsMax) {
		return nil, fault.New(fault.LimitReached, "queue %q would pass the limit of %d topics for a queue, or %d for its coordinator; delete unused queues",
			name, queueTopicsMax, shardQueueTopicsMax)
	}
	for i := range added {
		added[i].Incarnation = uint64(c.Shard) + e.Index
	}
	s.addQueueTopics(name, q, added)
	return q.picture(name), nil
}

// addQueueTopics stores a queue with more topics, which it must lack.
func (s *state) addQueueTopics(name string, q *queue, added []QueueTopic) {
	s.queues[name] = q
	q.Topics = sortedTopics(slices.Concat(q.Topics, added))
	s.queueTopicCount += len(added)
	for _, t := range added {
		if s.queuesOn[t.First] == nil {
			s.queuesOn[t.First] = map[string]*queue{}
		}
		s.queuesOn[t.First][name] = q
	}
}

// removeQueueTopics takes the topics that goes accepts from a queue, and returns them.
func (s *state) removeQueueTopics(name string, q *queue, goes func(first shard.ID) bool) (removed []QueueTopic) {
	var kept []QueueTopic
	for _, t := range q.Topics {
		if !goes(t.First) {
			kept = append(kept, t)
			continue
		}
		removed = append(removed, t)
		if delete(s.queuesOn[t.First], name); len(s.queuesOn[t.First]) == 0 {
			delete(s.queuesOn, t.First)
		}
	}
	q.Topics = kept
	s.queueTopicCount -= len(removed)
	return removed
}

func (s *state) deleteQueue(_ *shard.Entry, c *DeleteQueueRequest) (*Queue, error) {
	q := s.queues[c.Group]
	if q == nil {
		return nil, unknownQueue(c.Group)
	}
	if n := len(q.roster.members); n > 0 {
		return nil, queueHasMembers(c.Group, n)
	}
	named := slices.Sorted(slices.Values(c.Topics))
	removed := s.removeQueueTopics(c.Group, q, func(first shard.ID) bool {
		_, ok := slices.BinarySearch(named, first)
		return ok || c.Whole
	})
	if c.Whole {
		delete(s.queues, c.Group)
	}
	return &Queue{Name: c.Group, Incarnation: q.Incarnation, Topics: removed}, nil
}

// dropQueueTopic takes a deleted topic from every queue. It does nothing unless the shard was a topic's first.
func (s *state) dropQueueTopic(id shard.ID) {
	for name, q := range s.queuesOn[id] {
		s.removeQueueTopics(name, q, func(first shard.ID) bool { return first == id })
	}
}

// queuesOnTopic lists, by name, the queues that have started on the topic with a first partition.
func (s *state) queuesOnTopic(first shard.ID) (queues []QueueOnTopic) {
	for _, name := range slices.Sorted(maps.Keys(s.queuesOn[first])) {
		t, _ := findTopic(s.queues[name].Topics, first)
		queues = append(queues, QueueOnTopic{Group: name, Topic: t})
	}
	return queues
}

// enrollInQueue is enroll for a share group. Members that come too late for a deleted queue are dropped.
func (s *state) enrollInQueue(c *enrollCommand) {
	if q := s.queues[c.Group]; q != nil && q.Incarnation == c.Queue && (q.Term != c.Term || q.Serial <= c.Serial) {
		q.Term, q.Serial, q.roster = c.Term, c.Serial, q.roster.with(c)
	}
}

// refuseQueue keeps a queue's name from becoming a cursor's or a consumer group's.
func (s *state) refuseQueue(name string) error {
	if s.queues[name] != nil {
		return isAQueue(name)
	}
	return nil
}

func isAQueue(name string) error {
	return fault.New(fault.WrongGroupKind, "%q is a queue (a share group), so it cannot be used as a cursor or consumer group; choose another name", name)
}

func notAQueue(name string) error {
	return fault.New(fault.WrongGroupKind, "%q is a cursor or consumer group, so it cannot be used as a queue (a share group); choose another name", name)
}

func unknownQueue(name string) error {
	return fault.New(fault.UnknownGroup, "there is no queue (share group) %q", name)
}

func queueHasMembers(name string, n int) error {
	return fault.New(fault.GroupNotEmpty, "queue %q has %d live Kafka member(s); stop them first", name, n)
}
