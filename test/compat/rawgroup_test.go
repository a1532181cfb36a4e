package compat

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A member is a raw member of a group, with its own connection.
type member struct {
	*session
	group, id  string
	instance   *string
	generation int32
	protocols  []string
	chosen     *string
	metadata   []byte

	sessionMillis, rebalanceMillis int32
}

// member returns a member that has not joined. As it is, it commits from outside the group.
func (s *session) member(group string, topics ...string) *member {
	m := &member{
		session: s.another(), group: group, generation: -1, protocols: []string{"range"}, chosen: new("range"),
		metadata: (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil),

		sessionMillis: 600_000, rebalanceMillis: 600_000,
	}
	m.pinned = s.pinned
	return m
}

// but returns a copy of the member, changed.
func (m *member) but(change func(*member)) *member {
	other := *m
	change(&other)
	return &other
}

func (m *member) joinRequest() *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: "consumer",
		SessionTimeoutMillis: m.sessionMillis, RebalanceTimeoutMillis: m.rebalanceMillis,
	}
	for _, name := range m.protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: m.metadata})
	}
	return req
}

// startJoin gets a member ID if it must, and sends the JoinGroup that may wait.
// The function that it returns describes the answer.
func (m *member) startJoin() func() string {
	m.t.Helper()
	if v, pinned := m.pinned[kmsg.JoinGroup]; m.id == "" && m.instance == nil && (!pinned || v >= 4) {
		resp := call(m.session, m.joinRequest())
		m.note("a first JoinGroup", code(resp.ErrorCode), "gives an ID", resp.MemberID != "")
		m.id = resp.MemberID
	}
	reply := post(m.session, m.joinRequest())
	return func() string {
		m.t.Helper()
		resp := reply()
		if resp.ErrorCode != 0 {
			return words(code(resp.ErrorCode))
		}
		m.id, m.generation, m.chosen = resp.MemberID, resp.Generation, resp.Protocol
		return words("generation", resp.Generation, quoted(resp.Protocol), "leads", resp.LeaderID == m.id, "sees", len(resp.Members))
	}
}

func (m *member) join() string { return m.startJoin()() }

// startSync sends SyncGroup. A leader passes every member, and assigns "share N" to the Nth.
func (m *member) startSync(all ...*member) func() string {
	req := &kmsg.SyncGroupRequest{
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, ProtocolType: new("consumer"), Protocol: m.chosen,
	}
	for i, other := range all {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: []byte(words("share", i))})
	}
	reply := post(m.session, req)
	return func() string {
		resp := reply()
		return words(code(resp.ErrorCode), quoted(new(string(resp.MemberAssignment))))
	}
}

func (m *member) sync(all ...*member) string { return m.startSync(all...)() }

// joinAlone makes the member the only one of a stable group.
func (m *member) joinAlone() *member {
	m.t.Helper()
	m.note("joining alone", m.join(), m.sync(m))
	return m
}

// admit brings another member into the stable group that m leads alone.
func (m *member) admit(other *member) {
	m.t.Helper()
	joined := other.startJoin()
	m.noteSoon("the leader's heartbeat once another asks to join", func() any { return m.heartbeat() })
	m.note("both join", m.join(), "and", joined())
	m.note("both sync", m.sync(m, other), "and", other.sync())
}

func (m *member) heartbeat() code {
	m.t.Helper()
	return code(call(m.session, &kmsg.HeartbeatRequest{Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}).ErrorCode)
}

// leave gives the first error, of the request or of the member.
func (m *member) leave() code {
	m.t.Helper()
	resp := call(m.session, &kmsg.LeaveGroupRequest{
		Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}},
	})
	if resp.ErrorCode == 0 && resp.Version >= 3 {
		return code(resp.Members[0].ErrorCode)
	}
	return code(resp.ErrorCode)
}

func (m *member) commit(topic string, partition int32, offset int64, metadata string) code {
	m.t.Helper()
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Generation, req.MemberID, req.InstanceID = m.group, m.generation, m.id, m.instance
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, TopicID: m.topicID(topic), Partitions: []kmsg.OffsetCommitRequestTopicPartition{
		{Partition: partition, Offset: offset, LeaderEpoch: -1, Timestamp: -1, Metadata: &metadata},
	}}}
	return code(call(m.session, req).Topics[0].Partitions[0].ErrorCode)
}

// committed describes a group's offsets in partitions of a topic or, given none, all that it has.
func (s *session) committed(group, topic string, requireStable bool, partitions ...int32) string {
	s.t.Helper()
	req := &kmsg.OffsetFetchRequest{Group: group, RequireStable: requireStable, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if len(partitions) > 0 {
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}
		req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, TopicID: s.topicID(topic), Partitions: partitions}}
	}
	resp := call(s, req)
	var offsets []string
	add := func(partition int32, c int16, offset int64, metadata *string) {
		offsets = append(offsets, words("p", partition, code(c), "at", offset, quoted(metadata)))
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			add(p.Partition, p.ErrorCode, p.Offset, p.Metadata)
		}
	}
	for _, g := range resp.Groups {
		resp.ErrorCode = g.ErrorCode
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				add(p.Partition, p.ErrorCode, p.Offset, p.Metadata)
			}
		}
	}
	return words(code(resp.ErrorCode), slices.Sorted(slices.Values(offsets)))
}

func (s *session) describeGroup(group string) string {
	s.t.Helper()
	g := call(s, &kmsg.DescribeGroupsRequest{Groups: []string{group}}).Groups[0]
	var members []string
	for _, m := range g.Members {
		members = append(members, words(m.ClientID, m.ClientHost, quoted(new(string(m.MemberAssignment)))))
	}
	return words(code(g.ErrorCode), g.State, quoted(&g.ProtocolType), quoted(&g.Protocol), slices.Sorted(slices.Values(members)))
}

func (s *session) deleteGroup(group string) code {
	s.t.Helper()
	return code(call(s, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode)
}
