package compat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A consumer is a raw member of a group that uses the consumer protocol. Its generation is its epoch.
type consumer struct {
	*member
	topics            []string
	pattern, assignor *string
	owned             []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// consumer returns one that has not joined. It asks for the range assignor, whose answers no broker may vary.
func (s *session) consumer(group, id string, topics ...string) *consumer {
	c := &consumer{member: s.member(group), topics: append([]string{}, topics...), assignor: new("range")}
	c.id, c.generation = id, 0
	return c
}

// inEpoch returns a copy of the consumer in another epoch.
func (c *consumer) inEpoch(epoch int32) *consumer {
	other := *c
	other.member = c.but(func(m *member) { m.generation = epoch })
	return &other
}

// request is a complete heartbeat.
func (c *consumer) request() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: c.group, MemberID: c.id, MemberEpoch: c.generation, InstanceID: c.instance, RebalanceTimeoutMillis: c.rebalanceMillis,
		SubscribedTopicNames: c.topics, SubscribedTopicRegex: c.pattern, ServerAssignor: c.assignor,
		Topics: append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, c.owned...),
	}
}

// beat sends a complete heartbeat, and takes the epoch and the partitions that it is given.
func (c *consumer) beat() string { return c.send(c.request()) }

// beatBriefly says that nothing has changed.
func (c *consumer) beatBriefly() string {
	return c.send(&kmsg.ConsumerGroupHeartbeatRequest{Group: c.group, MemberID: c.id, MemberEpoch: c.generation, RebalanceTimeoutMillis: -1})
}

func (c *consumer) send(req *kmsg.ConsumerGroupHeartbeatRequest) string {
	c.t.Helper()
	resp := call(c.session, req)
	if resp.ErrorCode != 0 {
		return words(code(resp.ErrorCode))
	}
	if c.generation = resp.MemberEpoch; resp.MemberID != nil {
		c.id = *resp.MemberID
	}
	if resp.Assignment == nil {
		return words("epoch", resp.MemberEpoch, "and no assignment")
	}
	c.owned = nil
	for _, t := range resp.Assignment.Topics {
		c.owned = append(c.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
	}
	return words("epoch", resp.MemberEpoch, "with", c.partitions())
}

// partitions lists what the consumer has in each topic.
func (c *consumer) partitions() string {
	var lists []string
	for _, t := range c.owned {
		lists = append(lists, fmt.Sprint(slices.Sorted(slices.Values(t.Partitions))))
	}
	return fmt.Sprint(slices.Sorted(slices.Values(lists)))
}

func (s *session) describeConsumers(group string) string {
	s.t.Helper()
	g := call(s, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).Groups[0]
	if g.ErrorCode != 0 {
		return words(code(g.ErrorCode))
	}
	partitions := func(a kmsg.Assignment) (all []int32) {
		for _, t := range a.TopicPartitions {
			all = append(all, t.Partitions...)
		}
		return slices.Sorted(slices.Values(all))
	}
	var members []string
	for _, m := range g.Members {
		members = append(members, words("(type", m.MemberType, "epoch", m.MemberEpoch, "has", partitions(m.Assignment), "of", partitions(m.TargetAssignment),
			"topics", len(m.SubscribedTopics), quoted(m.SubscribedTopicRegex), quoted(m.InstanceID), quoted(m.RackID), m.ClientID, m.ClientHost+")"))
	}
	return words(g.State, "epochs", g.Epoch, g.AssignmentEpoch, g.AssignorName, strings.Join(slices.Sorted(slices.Values(members)), " "))
}

// listed gives a group's entry in ListGroups.
func (s *session) listed(group string, req *kmsg.ListGroupsRequest) string {
	for _, g := range call(s, req).Groups {
		if g.Group == group {
			return words(quoted(&g.ProtocolType), quoted(&g.GroupState), quoted(&g.GroupType))
		}
	}
	return "not listed"
}
