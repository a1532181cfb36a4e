package compat

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func caseConsumerVersions(s *session) {
	topic := s.topic(2)
	for _, key := range []kmsg.Key{kmsg.ConsumerGroupHeartbeat, kmsg.DeleteGroups} {
		s.everyVersion(key, func(int16) {
			c := s.consumer(s.name(), "a", topic)
			c.assignor = nil
			s.note("joining", c.beat())
			s.note("a brief heartbeat", c.beatBriefly())
			s.note("a complete one", c.beat())
			s.note("described", s.describeConsumers(c.group))
			s.note("described as a classic group", s.describeGroup(c.group))
			s.note("listed", s.listed(c.group, &kmsg.ListGroupsRequest{}))
			s.note("listed by type", s.listed(c.group, &kmsg.ListGroupsRequest{TypesFilter: []string{"Consumer"}}),
				"and", s.listed(c.group, &kmsg.ListGroupsRequest{TypesFilter: []string{"classic"}}))
			s.note("deleting it in use", s.deleteGroup(c.group))
			s.note("leaving", c.inEpoch(-1).beatBriefly())
			s.note("leaving again", c.inEpoch(-1).beatBriefly(), "or going on", c.beat())
			s.note("listed when empty", s.listed(c.group, &kmsg.ListGroupsRequest{}))
			s.note("described when empty", s.describeConsumers(c.group))
			s.note("deleting it", s.deleteGroup(c.group), s.describeConsumers(c.group))
		})
	}
	s.everyVersion(kmsg.ConsumerGroupHeartbeat, func(v int16) {
		c := s.consumer(s.name(), "", topic)
		s.note(words("joining without an ID in version", v), c.beat(), "gives one", c.id != "")
	})
	s.everyVersion(kmsg.ConsumerGroupDescribe, func(v int16) {
		c := s.consumer(s.name(), "a", topic)
		req := c.request()
		req.RackID = new("east")
		c.send(req)
		s.note(words("described in version", v), s.describeConsumers(c.group))
		s.note("describing a classic group, and no name", s.describeConsumers(s.member(s.name()).joinAlone().group), s.describeConsumers(""))
	})
}

func caseConsumerHandOver(s *session) {
	topic, group := s.topic(4), s.name()
	a, b := s.consumer(group, "a", topic), s.consumer(group, "b", topic)
	s.note("the first joins", a.beat())
	s.note("the second gets nothing yet", b.beat())
	s.note("the first is told to let go", a.beatBriefly())
	s.note("and stays in its epoch until it says that it has", a.beatBriefly(), "while the second has", b.beatBriefly())
	s.note("meanwhile", s.describeConsumers(group))
	s.note("it lets go, but the reply is lost", a.inEpoch(a.generation).beat())
	s.note("a brief heartbeat in the old epoch", a.inEpoch(a.generation).beatBriefly())
	s.note("a complete one", a.beat())
	s.note("the second takes over", b.beatBriefly())
	s.note("then", s.describeConsumers(group))
	s.note("an epoch ahead", a.inEpoch(a.generation+1).beat())
	s.note("an unknown member", s.consumer(group, "c", topic).inEpoch(a.generation).beat())
	a.generation, a.owned = 0, nil
	s.note("joining again", a.beat())
	s.note("the first leaves", a.inEpoch(-1).beatBriefly(), s.describeConsumers(group))
	s.note("the second has all", b.beatBriefly())

	slow := s.consumer(s.name(), "a", topic)
	slow.rebalanceMillis = 500
	eager := s.consumer(slow.group, "b", topic)
	s.note("a member is told to let go", slow.beat(), eager.beat(), slow.beat())
	s.noteSoon("and is removed when it does not", func() any { return words(slow.beatBriefly(), eager.beat()) })
}

func caseConsumerRefusals(s *session) {
	topic := s.topic(1)
	type request = kmsg.ConsumerGroupHeartbeatRequest
	try := func(label string, change func(*request)) {
		c := s.consumer(s.name(), "a", topic)
		req := c.request()
		change(req)
		s.note(label, c.send(req), "leaving", s.describeConsumers(c.group))
	}
	try("no group", func(r *request) { r.Group = "" })
	try("an empty instance ID", func(r *request) { r.InstanceID = new("") })
	try("an empty rack", func(r *request) { r.RackID = new("") })
	try("no rebalance timeout", func(r *request) { r.RebalanceTimeoutMillis = -1 })
	try("no subscription", func(r *request) { r.SubscribedTopicNames = nil })
	try("no list of partitions", func(r *request) { r.Topics = nil })
	try("partitions already", func(r *request) { r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{Partitions: []int32{0}}} })
	try("an unknown assignor", func(r *request) { r.ServerAssignor = new("sticky") })
	try("a bad pattern", func(r *request) { r.SubscribedTopicRegex = new("a)(b") })
	try("epoch -3", func(r *request) { r.MemberEpoch = -3 })
	try("epoch -2 without an instance ID", func(r *request) { r.MemberEpoch = -2 })
	try("a member of an unknown group", func(r *request) { r.MemberEpoch = 5 })
	try("leaving an unknown group", func(r *request) { r.MemberEpoch = -1 })
	try("an empty subscription", func(r *request) { r.SubscribedTopicNames = []string{} })
}

func caseConsumerStaticMembers(s *session) {
	topic, group := s.topic(2), s.name()
	static := func(id, instance string) *consumer {
		c := s.consumer(group, id, topic)
		c.instance = &instance
		return c
	}
	a, b := static("z", "a"), static("y", "b")
	s.note("two settle, in order of instance ID", a.beat(), b.beat(), a.beat(), a.beat(), b.beat())
	s.note("an instance that is in use", static("x", "a").beat())
	s.note("an unknown instance", static("z", "c").inEpoch(a.generation).beat())
	s.note("one goes away", a.inEpoch(-2).beat(), "and the other has", b.beat())
	s.note("meanwhile", s.describeConsumers(group))
	s.note("it comes back", static("x", "a").beat(), "and the other has", b.beat())
	s.note("its old self", a.beat(), a.inEpoch(-2).beat(), a.commit(topic, 0, 0, ""))
	s.note("removal by instance ID alone", static("", "a").leave(), "and the other has", b.beat())
	s.note("removal of an unknown instance", static("", "c").leave())
	s.note("leaving for good", b.inEpoch(-1).beat(), s.describeConsumers(group))
}

func caseConsumerSubscriptions(s *session) {
	one, two, later := s.topic(1), s.topic(2), s.name()
	c := s.consumer(s.name(), "a", one, later)
	// Kafka hears of topics and matches patterns in the background, so its epochs vary.
	has := func() any {
		c.beat()
		return c.partitions()
	}
	s.noteSoon("a topic that does not exist is left out", has)
	_, err := s.admin.CreateTopic(s.ctx(), 3, -1, nil, later)
	must(s.t, err)
	s.noteSoon("until it does", has)
	_, err = s.admin.UpdatePartitions(s.ctx(), 4, later)
	must(s.t, err)
	s.noteSoon("it grows", has)
	s.deleteTopic(kmsg.DeleteTopicsRequestTopic{Topic: &later})
	s.noteSoon("it is deleted", has)
	c.beat()

	c = s.consumer(s.name(), "a")
	c.pattern = new(two + "|" + one[1:])
	c.beat()
	s.noteSoon("a pattern must match a whole name", has)
	c.topics = []string{one}
	s.noteSoon("names add to it", has)
	c.pattern = new("")
	s.noteSoon("an empty pattern ends it", has)
}

func caseConsumerOffsets(s *session) {
	topic, other, group := s.filledTopic(), s.filledTopic(), s.name()
	a, b := s.consumer(group, "a", topic), s.consumer(group, "b", topic)
	s.note("two settle", a.beat(), b.beat(), a.beat(), a.beat(), b.beat())
	earlier, ahead, stranger := a.inEpoch(a.generation-1), a.inEpoch(a.generation+1), s.consumer(group, "c").inEpoch(a.generation)
	s.everyVersion(kmsg.OffsetCommit, func(v int16) { s.note(words("a commit, from v9", v >= 9), a.commit(topic, 0, 1, "")) })
	s.note("of another's partition, and another topic", a.commit(topic, 1, 2, ""), a.commit(other, 0, 3, ""))
	s.note("in an earlier epoch, of a partition that it had then", earlier.commit(topic, 0, 4, ""))
	s.note("of one that it has lost", earlier.commit(topic, 1, 5, ""))
	s.note("of one that it got later", b.inEpoch(b.generation-1).commit(topic, 1, 6, ""))
	s.note("in an epoch ahead", ahead.commit(topic, 0, 7, ""))
	s.note("from a stranger, and from outside", stranger.commit(topic, 0, 8, ""), s.member(group).commit(topic, 0, 9, ""))
	s.note("what was committed", s.committed(group, topic, false, 0, 1))

	fetch := func(c *consumer) code {
		return code(call(c.session, &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberID: &c.id, MemberEpoch: c.generation}}}).Groups[0].ErrorCode)
	}
	s.note("a fetch by a member, earlier, ahead and by a stranger", fetch(a), fetch(earlier), fetch(ahead), fetch(stranger))

	for v := int16(3); v <= 6; v++ {
		x := s.txn(s.name(), topic, time.Minute)
		x.addOffsets(group)
		inTxn := func(m *member, partition int32) (c code) {
			s.at(kmsg.TxnOffsetCommit, v, func() {
				c = code(call(s, &kmsg.TxnOffsetCommitRequest{
					TransactionalID: x.transactionalID, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group, Generation: m.generation, MemberID: m.id,
					Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, TopicID: s.topicID(topic), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
						{Partition: partition, Offset: 10 + int64(v), LeaderEpoch: -1, Metadata: new("")},
					}}},
				}).Topics[0].Partitions[0].ErrorCode)
			})
			return c
		}
		s.note("in a transaction, by a member, earlier and from outside", inTxn(a.member, 0), inTxn(earlier.member, 0), inTxn(s.member(group), 0))
		s.note(words("in a transaction of version", v, "lost, ahead and by a stranger"), inTxn(earlier.member, 1), inTxn(ahead.member, 1), inTxn(stranger.member, 1))
		s.note("it commits", x.end(commit))
		s.noteSoon(words("what version", v, "committed"), func() any { return s.committed(group, topic, true, 0, 1) })
	}

	remove := func(topic string) code {
		return code(call(s, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
		}}).Topics[0].Partitions[0].ErrorCode)
	}
	s.note("deleting offsets of a topic in use, and of another", remove(topic), remove(other))
	a.inEpoch(-1).beatBriefly()
	b.inEpoch(-1).beatBriefly()
	s.note("once it is empty", a.commit(topic, 0, 1, ""), fetch(a), s.member(group).commit(topic, 1, 9, ""), remove(topic), s.committed(group, "", false))
}

func caseConsumerMigration(s *session) {
	topic, group := s.filledTopic(), s.name()
	old := s.member(group, topic)
	old.instance = new("old")
	// rejoin says what the member has, and gives its new generation and partitions.
	rejoin := func(owned ...int32) string {
		old.metadata = (&kmsg.ConsumerMemberMetadata{
			Version: 1, Topics: []string{topic}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: topic, Partitions: owned}},
		}).AppendTo(nil)
		joined := old.join()
		all := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: []int32{0, 1}}}}
		resp := call(old.session, &kmsg.SyncGroupRequest{
			Group: group, Generation: old.generation, MemberID: old.id, InstanceID: old.instance, ProtocolType: new("consumer"), Protocol: old.chosen,
			GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: old.id, MemberAssignment: all.AppendTo(nil)}},
		})
		var given kmsg.ConsumerMemberAssignment
		must(s.t, given.ReadFrom(resp.MemberAssignment))
		return words(joined, code(resp.ErrorCode), slices.Sorted(slices.Values(given.Topics[0].Partitions)))
	}
	s.note("a classic member has all", rejoin())
	c := s.consumer(group, "new", topic)
	s.note("a heartbeat that does not join", c.inEpoch(1).beat())
	s.note("a member of the consumer protocol joins", c.beat(), s.listed(group, &kmsg.ListGroupsRequest{}))
	s.note("the group", s.describeConsumers(group))
	s.note("the classic member is told, and can commit", old.heartbeat(), old.commit(topic, 1, 3, ""))
	s.note("it joins with what it has", rejoin(0, 1), old.heartbeat(), "and the other has", c.beat())
	s.note("it joins without what it lost", rejoin(0), old.heartbeat(), "and the other has", c.beat())
	s.note("settled", s.describeConsumers(group))
	stale := old.but(func(m *member) { m.generation-- })
	s.note("an old generation", stale.heartbeat(), stale.sync(), stale.commit(topic, 1, 4, ""))
	s.note("a classic heartbeat from the other", c.heartbeat())
	alien := s.member(group, topic)
	alien.protocols, alien.instance = []string{"other"}, new("alien")
	s.note("a classic member with no protocol in common", alien.join())

	s.note("the last of the consumer protocol leaves", c.inEpoch(-1).beatBriefly(), s.listed(group, &kmsg.ListGroupsRequest{}))
	s.note("the classic member takes over", old.heartbeat(), rejoin(0), s.committed(group, topic, false, 1))
	s.note("an empty group changes at once", old.leave(), strings.HasSuffix(s.consumer(group, "new", topic).beat(), "[[0 1]]"), s.committed(group, topic, false, 1))

	unreadable := s.member(s.name(), topic).joinAlone()
	s.note("a group whose assignments cannot be read", s.consumer(unreadable.group, "new", topic).beat(), unreadable.heartbeat())
}

func caseConsumerSettings(s *session) {
	const session, heartbeat = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"
	topic, group := s.topic(1), s.name()
	describe := func() any {
		var all []string
		for _, c := range call(s, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{session, heartbeat}},
		}}).Resources[0].Configs {
			all = append(all, words(c.Name, quoted(c.Value), c.Source, c.ConfigType))
		}
		return slices.Sorted(slices.Values(all))
	}
	s.note("at first", describe())
	s.note("an unknown name", s.alterGroup(group, "consumer.other.ms", new("1")))
	s.note("not a number", s.alterGroup(group, session, new("soon")))
	s.note("out of bounds", s.alterGroup(group, session, new("600000")), s.alterGroup(group, heartbeat, new("1")))
	s.note("no group name", s.alterGroup("", heartbeat, new("400")))
	s.note("before the group exists", s.alterGroup(group, heartbeat, new("400")))
	s.noteSoon("then", describe)
	s.note("a session no longer than that", s.alterGroup(group, session, new("400")))
	c := s.consumer(group, "a", topic)
	s.note("a member is told", call(s, c.request()).HeartbeatIntervalMillis)
	s.note("unsetting", s.alterGroup(group, heartbeat, nil))
	s.noteSoon("it is told again", func() any { return call(s, c.request()).HeartbeatIntervalMillis })
	s.note("a short session", s.alterGroup(group, heartbeat, new("100")), s.alterGroup(group, session, new("500")))
	s.noteSoon("is in effect", func() any { return words(describe(), call(s, c.request()).HeartbeatIntervalMillis) })
	s.noteSoon("and ends", func() any { return strings.Fields(s.describeConsumers(group))[0] })
}

// alterGroup sets one of a group's settings, or with nil unsets it.
func (s *session) alterGroup(group, name string, value *string) code {
	s.t.Helper()
	change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: value}
	if value == nil {
		change.Op = kmsg.IncrementalAlterConfigOpDelete
	}
	return code(call(s, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{change}},
	}}).Resources[0].ErrorCode)
}
