package group

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// fakeMetadata is replaced, never changed. A topic's ID is its name, and a last byte that tells namesakes apart.
type fakeMetadata struct {
	index  uint64
	topics map[string]Topic
	timing Timing
}

func newMetadata() *fakeMetadata {
	return &fakeMetadata{index: 1, topics: map[string]Topic{}, timing: Timing{Session: 10 * time.Second, Heartbeat: time.Second}}
}

func (f *fakeMetadata) Index() uint64           { return f.index }
func (f *fakeMetadata) Topic(name string) Topic { return f.topics[name] }
func (f *fakeMetadata) Timing(string) Timing    { return f.timing }

func (f *fakeMetadata) TopicName(id TopicID) string {
	if name := nameOf(id); f.topics[name].ID == id {
		return name
	}
	return ""
}

func nameOf(id TopicID) string { return strings.TrimRight(string(id[:15]), "\x00") }

// setTopic creates or grows a topic, or with no partitions deletes it.
func (r *rig) setTopic(name string, partitions int32) {
	next := &fakeMetadata{index: r.metadata.index + 1, topics: maps.Clone(r.metadata.topics), timing: r.metadata.timing}
	t, ok := next.topics[name]
	if !ok {
		copy(t.ID[:], name)
		t.ID[15] = byte(next.index)
	}
	t.Partitions = partitions
	if next.topics[name] = t; partitions == 0 {
		delete(next.topics, name)
	}
	r.metadata = next
}

// classicMetadata is a subscription of version 1.
func classicMetadata(topics []string, owned map[string][]int32) []byte {
	out := encodeTopics(slices.Clone(topics), everyTopic, nil)
	binary.BigEndian.PutUint16(out, 1)
	partitions := encodeTopics(slices.Sorted(maps.Keys(owned)), everyTopic, owned)
	return append(out, partitions[2:len(partitions)-4]...)
}

// client is a well-behaved member of group "g". A classic one is cooperative, and assigns nothing when it leads.
type client struct {
	r            *rig
	id, instance string
	classic      bool
	topics       []string
	prefix       string // its pattern
	assignor     string

	epoch int32
	owned []TopicPartition

	joining chan joinOutcome // a classic join that is waiting
	rejoin  bool
}

type joinOutcome struct {
	joined *JoinReply
	synced *SyncReply
	err    error
}

func orNil(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// request is a complete heartbeat, but for a pattern that has been sent before.
func (c *client) request() *ConsumerRequest {
	req := &ConsumerRequest{
		Group: "g", MemberID: c.id, Epoch: c.epoch, InstanceID: orNil(c.instance), RebalanceMs: 30_000,
		Topics: append([]string{}, c.topics...), Assignor: orNil(c.assignor), Owned: append([]TopicPartition{}, c.owned...),
	}
	if c.epoch == EpochJoin && c.prefix != "" {
		c.match(req)
	}
	return req
}

func (c *client) match(req *ConsumerRequest) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(c.r.metadata.topics)), func(name string) bool { return !strings.HasPrefix(name, c.prefix) })
	req.Pattern, req.Matches = &c.prefix, &Matches{Topics: names, Index: c.r.metadata.index}
}

func (c *client) send(req *ConsumerRequest) (*ConsumerReply, error) {
	reply, err := ConsumerHeartbeat.Call(c.r.t.Context(), c.r, 0, req)
	if err == nil && reply.Rematch != "" {
		c.match(req)
		return c.send(req)
	}
	return reply, err
}

func (c *client) identity() Identity {
	return Identity{MemberID: c.id, InstanceID: c.instance, Generation: c.epoch}
}

// beat takes the client's next step, and obeys the answer.
func (c *client) beat() (err error) {
	if c.classic {
		err = c.classicBeat()
	} else {
		var reply *ConsumerReply
		if reply, err = c.send(c.request()); err == nil {
			c.epoch, c.owned = reply.Epoch, reply.Assigned
		}
	}
	for _, fatal := range []error{fault.FencedMemberEpoch, fault.UnknownMember, fault.UnknownGroup, fault.IllegalGeneration, fault.FencedInstance} {
		if errors.Is(err, fatal) {
			c.reset()
		}
	}
	return err
}

func (c *client) reset() {
	if c.epoch, c.owned, c.joining = EpochJoin, nil, nil; c.classic {
		c.id = ""
	}
}

func (c *client) classicBeat() error {
	if c.joining == nil {
		if c.id != "" && !c.rejoin {
			_, err := Heartbeat.Call(c.r.t.Context(), c.r, 0, &HeartbeatRequest{Group: "g", Member: c.identity()})
			if !errors.Is(err, fault.RebalanceInProgress) {
				return err
			}
		}
		c.startJoin()
	}
	synctest.Wait()
	select {
	case o := <-c.joining:
		if c.joining, c.rejoin = nil, o.err != nil; o.joined != nil {
			c.id, c.epoch = o.joined.MemberID, o.joined.Generation
		}
		if o.synced != nil {
			byName, _, _ := parseAssignment(o.synced.Assignment)
			assigned := (&consumerGroup{metadata: c.r.metadata}).byID(byName)
			c.rejoin = slices.ContainsFunc(c.owned, func(p TopicPartition) bool { return !contains(assigned, p) })
			c.owned = assigned
		}
		return o.err
	default:
		return errWaiting
	}
}

var errWaiting = fault.New(fault.Busy, "its join is waiting")

func (c *client) startJoin() {
	owned := map[string][]int32{}
	for _, p := range c.owned {
		owned[nameOf(p.Topic)] = append(owned[nameOf(p.Topic)], p.Index)
	}
	req := &JoinRequest{
		Group: "g", MemberID: c.id, InstanceID: c.instance, SessionMs: 10_000, RebalanceMs: 30_000,
		ProtocolType: consumerProtocol, Protocols: []Protocol{{"sticky", classicMetadata(c.topics, owned)}},
	}
	done, m, ctx := make(chan joinOutcome, 1), c.r.m, c.r.t.Context()
	c.joining = done
	go func() {
		var o joinOutcome
		if o.joined, o.err = m.join(ctx, req); o.err == nil {
			sync := &SyncRequest{Group: "g", Member: Identity{MemberID: o.joined.MemberID, Generation: o.joined.Generation}, Assignments: map[string][]byte{}}
			for _, other := range o.joined.Members {
				sub, _ := parseSubscription(other.Metadata)
				sync.Assignments[other.ID] = encodeTopics(slices.Sorted(maps.Keys(sub.owned)), everyTopic, sub.owned)
			}
			o.synced, o.err = m.sync(ctx, sync)
		}
		done <- o
	}()
}

// leave gives up the client's partitions, and says so with an epoch.
func (c *client) leave(epoch int32) (err error) {
	if c.classic {
		_, err = Leave.Call(c.r.t.Context(), c.r, 0, &LeaveRequest{Group: "g", Members: []Identity{c.identity()}})
	} else {
		_, err = c.send(&ConsumerRequest{Group: "g", MemberID: c.id, InstanceID: orNil(c.instance), Epoch: epoch, RebalanceMs: -1})
	}
	c.reset()
	return err
}

func (c *client) String() string {
	text := fmt.Sprint("epoch ", c.epoch)
	for _, p := range c.owned {
		text += fmt.Sprint(" ", nameOf(p.Topic), p.Index)
	}
	return text
}
