package compat

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// filledTopic has two partitions of 20 records, so that offsets to commit lie inside the log.
func (s *session) filledTopic() string {
	topic := s.topic(2)
	for p := range int32(2) {
		call(s, produceRequest(topic, p, newBatch(strings.Split(strings.Repeat("x", 20), "")...).bytes()))
	}
	return topic
}

func caseGroupVersions(s *session) {
	for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups, kmsg.DeleteGroups} {
		s.everyVersion(key, func(int16) {
			m := s.member(s.name()).joinAlone()
			s.note("a heartbeat", m.heartbeat())
			s.note("described", s.describeGroup(m.group))
			s.note("deleting it in use", s.deleteGroup(m.group))
			s.note("leaving", m.leave())
			s.note("leaving again", m.leave())
			s.note("described when empty", s.describeGroup(m.group))
			s.note("deleting it", s.deleteGroup(m.group))
			s.note("deleting it again", s.deleteGroup(m.group))
		})
	}
	s.everyVersion(kmsg.DescribeGroups, func(v int16) { s.note(words("an unknown group, from v6", v >= 6), s.describeGroup(s.name())) })
}

func caseGroupRebalance(s *session) {
	topic, group := s.filledTopic(), s.name()
	a, b := s.member(group, topic).joinAlone(), s.member(group, topic)
	joined := b.startJoin()
	s.noteSoon("a heartbeat while it prepares", func() any { return a.heartbeat() })
	s.note("its state while it prepares", strings.Fields(s.describeGroup(group))[1])
	s.note("a commit while it prepares", a.commit(topic, 0, 1, ""))
	s.note("a sync while it prepares", a.sync(a))

	s.note("the leader joins again", a.join())
	s.note("the newcomer", joined())
	s.note("its state while it completes", strings.Fields(s.describeGroup(group))[1])
	s.note("a heartbeat while it completes", b.heartbeat())
	s.note("a commit while it completes", a.commit(topic, 0, 2, ""))
	synced := b.startSync()
	s.note("the leader's sync", a.sync(a, b))
	s.note("the follower's sync waits for it", synced())
	s.note("a sync repeated", b.sync())
	s.note("stable", s.describeGroup(group))
	s.note("a follower joins again, unchanged", b.join(), a.heartbeat())

	old := a.but(func(m *member) { m.generation-- })
	s.note("an old generation", old.heartbeat(), old.commit(topic, 0, 3, ""), old.sync())
	stranger := a.but(func(m *member) { m.id = "stranger" })
	s.note("an unknown member", stranger.heartbeat(), stranger.commit(topic, 0, 3, ""), stranger.sync(), stranger.join())
	s.note("a commit from outside", s.member(group).commit(topic, 0, 3, ""))

	s.note("the leader leaves", a.leave())
	s.note("the other's heartbeat", b.heartbeat())
	s.note("the other takes over", b.join(), b.sync(b))
	s.note("what was committed", s.committed(group, topic, false, 0))
}

func caseGroupRefusals(s *session) {
	try := func(label, group string, change func(*kmsg.JoinGroupRequest)) {
		req := s.member(group).joinRequest()
		change(req)
		s.note(label, code(call(s, req).ErrorCode))
	}
	try("no group name", "", func(*kmsg.JoinGroupRequest) {})
	try("a session too short", s.name(), func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 })
	try("a session too long", s.name(), func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 24 * 3600_000 })
	try("no protocols", s.name(), func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })
	try("a member of an unknown group", s.name(), func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
	ghost := s.member(s.name()).but(func(m *member) { m.id, m.generation = "stranger", 1 })
	s.note("other requests to an unknown group", ghost.heartbeat(), ghost.sync(), ghost.leave())

	a := s.member(s.name())
	a.protocols = []string{"sticky", "range"}
	a.joinAlone()
	try("another type of protocol", a.group, func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
	try("no protocol in common", a.group, func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "other" })
	s.note("refusals disturb nobody", a.heartbeat())
	a.admit(s.member(a.group))
}

func caseGroupTimeouts(s *session) {
	a := s.member(s.name()).joinAlone()
	silent := s.member(a.group)
	silent.sessionMillis = 5000
	a.admit(silent)
	eventually(s.t, func() error { return need(a.heartbeat() != 0, "the silent member is still in the group") })
	s.note("a silent member is dropped", a.join(), a.sync(a), "and told", silent.heartbeat())

	slow, eager := s.member(s.name()), s.member("")
	slow.rebalanceMillis, eager.rebalanceMillis, eager.group = 3000, 3000, slow.group
	slow.joinAlone()
	s.note("a rebalance ends without a member that does not rejoin", eager.join(), "which is told", slow.heartbeat())
}

func caseGroupStaticMembers(s *session) {
	topic, group := s.filledTopic(), s.name()
	static := func(instance string) *member {
		m := s.member(group, topic)
		m.instance = &instance
		return m
	}
	a, b := static("a").joinAlone(), static("b")
	a.admit(b)

	reborn := static("b")
	s.note("a follower returns without a rebalance", reborn.join(), reborn.sync(), a.heartbeat())
	s.note("its old self is fenced", b.heartbeat(), b.commit(topic, 0, 1, ""), b.sync(), b.join())

	resp := call(s, static("a").joinRequest())
	s.note("the leader returns", code(resp.ErrorCode), "generation", resp.Generation, "leads", resp.LeaderID == resp.MemberID,
		"skips assignment", resp.SkipAssignment, "sees", len(resp.Members), reborn.heartbeat())
	s.note("removal by instance ID alone", static("a").leave(), reborn.heartbeat())
	s.note("removal of an unknown instance", static("c").leave())
}

func caseOffsets(s *session) {
	topic := s.filledTopic()
	s.everyVersion(kmsg.OffsetCommit, func(int16) {
		outsider := s.member(s.name())
		s.note("a commit to a new group", outsider.commit(topic, 1, 7, "note"))
		s.note("read back", s.committed(outsider.group, topic, false, 0, 1))
	})
	m := s.member(s.name())
	m.commit(topic, 1, 7, "note")
	s.everyVersion(kmsg.OffsetFetch, func(v int16) {
		s.note("read back", s.committed(m.group, topic, false, 0, 1))
		s.note("an unknown group", s.committed(s.name(), topic, false, 0))
		if v >= 2 {
			s.note("all of a group's", s.committed(m.group, "", false))
		}
	})
	s.note("the group that a commit makes", s.describeGroup(m.group))
	s.note("backwards", m.commit(topic, 1, 2, ""), s.committed(m.group, topic, false, 1))
	s.note("an unknown partition", m.commit(topic, 2, 1, ""))
	s.at(kmsg.OffsetCommit, 9, func() { s.note("an unknown topic", m.commit("absent", 0, 1, "")) })
	s.note("metadata of 5,000 bytes", m.commit(topic, 0, 1, strings.Repeat("x", 5000)))

	s.note("deleting the group", s.deleteGroup(m.group), s.committed(m.group, topic, false, 1))
	m.commit(topic, 1, 7, "")
	s.note("deleting the topic", s.deleteTopic(kmsg.DeleteTopicsRequestTopic{Topic: &topic}))
	s.noteSoon("takes its offsets along", func() (offsets any) {
		s.at(kmsg.OffsetFetch, 9, func() { offsets = s.committed(m.group, "", false) })
		return offsets
	})
}

func caseOffsetDelete(s *session) {
	subscribed, other := s.filledTopic(), s.filledTopic()
	remove := func(group, topic string) string {
		resp := call(s, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
		}})
		if resp.ErrorCode != 0 {
			return words("request", code(resp.ErrorCode))
		}
		return words(code(resp.Topics[0].Partitions[0].ErrorCode), "leaving", s.committed(group, topic, false, 0))
	}
	m := s.member(s.name(), subscribed).joinAlone()
	s.note("commits", m.commit(subscribed, 0, 5, ""), m.commit(other, 0, 6, ""))
	s.note("of a topic in use", remove(m.group, subscribed))
	s.note("of another topic", remove(m.group, other))
	m.leave()
	s.note("once the group is empty", remove(m.group, subscribed))
	s.note("of an unknown group", remove(s.name(), other))
}

func caseListGroups(s *session) {
	group := s.member(s.name()).joinAlone().group
	list := func(req *kmsg.ListGroupsRequest) string {
		for _, g := range call(s, req).Groups {
			if g.Group == group {
				return words(quoted(&g.ProtocolType), quoted(&g.GroupState), quoted(&g.GroupType))
			}
		}
		return "not listed"
	}
	s.everyVersion(kmsg.ListGroups, func(v int16) { s.note(words("version", v), list(&kmsg.ListGroupsRequest{})) })
	for _, state := range []string{"Stable", "stable", "Empty"} {
		s.note("in the state "+state, list(&kmsg.ListGroupsRequest{StatesFilter: []string{state}}))
	}
	for _, kind := range []string{"Classic", "consumer"} {
		s.note("of the type "+kind, list(&kmsg.ListGroupsRequest{TypesFilter: []string{kind}}))
	}
}
