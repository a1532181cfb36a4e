package compat

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func caseShareMembers(s *session) {
	topic, group := s.topic(2), s.shareGroup()
	a := s.sharer(group, topic)
	s.note("joining", a.beat(func(r *kmsg.ShareGroupHeartbeatRequest) { r.RackID = new("east") }))
	a.awaitShare(2)
	brief := func(r *kmsg.ShareGroupHeartbeatRequest) { r.SubscribedTopicNames = nil }
	s.note("a brief heartbeat", a.beat(brief))
	s.note("a complete one", a.beat())
	s.note("described", s.describeSharers(group))
	s.note("described as another kind", s.describeGroup(group), s.describeConsumers(group))
	s.note("listed", s.listed(group, &kmsg.ListGroupsRequest{}))
	s.note("listed by type", s.listed(group, &kmsg.ListGroupsRequest{TypesFilter: []string{"Share"}}),
		"and", s.listed(group, &kmsg.ListGroupsRequest{TypesFilter: []string{"classic", "consumer"}}))
	s.note("deleting it in use", s.deleteGroup(group))

	all := []*sharer{a, s.sharer(group, topic).awaitShare(1), s.sharer(group, topic), s.sharer(group, topic)}
	all[2].beat()
	all[3].beat()
	var held []int32
	for _, w := range all {
		held = append(held, w.awaitShare(1).assigned...)
	}
	s.note("four members share two partitions", slices.Sorted(slices.Values(held)))
	s.note("an epoch ahead", a.beat(func(r *kmsg.ShareGroupHeartbeatRequest) { r.MemberEpoch += 100 }))
	for _, w := range all[1:] {
		s.note("leaving", w.leaveGroup())
	}
	a.awaitShare(2).leaveGroup()
	s.note("leaving again", a.leaveGroup(), "or going on", a.beat(func(r *kmsg.ShareGroupHeartbeatRequest) { r.MemberEpoch = 2 }))
	s.note("when empty", s.describeSharers(group), s.listed(group, &kmsg.ListGroupsRequest{}))
	s.note("deleting it", s.deleteGroup(group), s.describeSharers(group))
}

func caseShareRefusals(s *session) {
	topic := s.topic(1)
	type request = kmsg.ShareGroupHeartbeatRequest
	try := func(label string, change func(*request)) {
		w := s.sharer(s.name(), topic)
		s.note(label, w.beat(change), "leaving", s.describeSharers(w.group))
	}
	try("no group", func(r *request) { r.GroupID = "" })
	try("no member ID", func(r *request) { r.MemberID = "" })
	try("an empty rack", func(r *request) { r.RackID = new("") })
	try("no subscription", func(r *request) { r.SubscribedTopicNames = nil })
	try("an empty subscription", func(r *request) { r.SubscribedTopicNames = []string{} })
	try("epoch -2", func(r *request) { r.MemberEpoch = -2 })
	try("a member of an unknown group", func(r *request) { r.MemberEpoch = 5 })
	try("leaving an unknown group", func(r *request) { r.MemberEpoch = -1 })

	classic := s.member(s.name()).joinAlone().group
	s.note("a classic group's name", s.sharer(classic, topic).beat(), s.describeSharers(classic),
		s.alterShareOffset(classic, topic, 0, 0), s.deleteShareOffsets(classic, topic))
	w := s.sharer(s.name(), topic).awaitShare(1)
	s.note("a share group's name for a consumer", s.consumer(w.group, "a", topic).beat())
	s.note("for a classic member", code(call(s, s.member(w.group).joinRequest()).ErrorCode))
	s.note("for a commit", s.member(w.group).commit(topic, 0, 0, ""))
}

func caseShareAcknowledgements(s *session) {
	for _, key := range []kmsg.Key{kmsg.ShareFetch, kmsg.ShareAcknowledge} {
		for v := versions[key].min; v <= versions[key].max; v++ {
			topic := s.topic(1)
			s.store(topic, newBatch("a", "b", "c"), newBatch("d", "e").compressed("gzip"))
			w := s.sharer(s.shareGroup("share.delivery.count.limit=2"), topic).awaitShare(1)
			w.at(key, v, func() {
				s.note("at first", w.gather(5))
				s.note("one of each type", w.acknowledge(acks(0, 3, accept, release, reject, gap)))
				s.note("the released one comes again", w.gather(1))
				s.note("its last attempt fails within a fetch", w.shareFetch(acking(acks(1, 1, release), acks(4, 4, accept))))
				s.noteSoon("nothing is left", func() any { return s.shareLag(w.group, topic) })
			})
		}
	}

	topic := s.topic(1)
	s.store(topic, newBatch("a", "b", "c", "d", "e", "f"))
	w := s.sharer(s.shareGroup(), topic).awaitShare(1)
	other := s.sharer(w.group, topic).awaitShare(1)
	w.gather(6)
	s.note("another member gets", other.shareFetch())
	s.note("and cannot settle them", other.acknowledge(acks(0, 0, accept)), other.shareFetch(acking(acks(0, 0, release))))
	s.note("a range backwards", w.acknowledge(acks(2, 1, accept)))
	s.note("ranges out of order", w.acknowledge(acks(3, 4, accept), acks(1, 2, accept)))
	s.note("no type", w.acknowledge(acks(1, 2)))
	s.note("too few types", w.acknowledge(acks(1, 3, accept, accept)))
	s.note("an unknown type", w.acknowledge(acks(1, 1, 5)), w.acknowledge(acks(1, 1, -1)))
	s.note("the same within a fetch", w.shareFetch(acking(acks(2, 1, accept))))
	s.note("accepting one", w.acknowledge(acks(2, 2, accept)))
	s.note("again, with others", w.acknowledge(acks(1, 3, accept)))
	s.note("which changed nothing", w.acknowledge(acks(1, 1, accept), acks(3, 3, accept)))
	s.noteSoon("the lag leaves out what is settled", func() any { return s.shareOffsets(w.group, topic, 0) })
	s.note("the first", w.acknowledge(acks(0, 0, accept)), "and again, below the start", w.acknowledge(acks(0, 0, accept)))
}

func caseShareSessions(s *session) {
	topic := s.topic(1)
	w := s.sharer(s.shareGroup(), topic).awaitShare(1)
	type request = kmsg.ShareFetchRequest
	inEpoch := func(epoch int32) func(*request) { return func(r *request) { r.ShareSessionEpoch = epoch } }
	ackInEpoch := func(epoch int32) string {
		req := w.acknowledgeRequest(acks(0, 0, accept))
		req.ShareSessionEpoch = epoch
		return w.sendAcks(req)
	}
	s.note("before a session", w.shareFetch(inEpoch(1)), w.shareFetch(inEpoch(closingEpoch)), ackInEpoch(1), ackInEpoch(closingEpoch))
	s.note("opening one with acknowledgements", w.shareFetch(acking(acks(0, 0, accept))), ackInEpoch(0))
	s.note("no group or member", w.shareFetch(func(r *request) { r.GroupID = nil }), w.shareFetch(func(r *request) { r.MemberID = new("") }))
	s.note("opening one", w.shareFetch())
	s.note("wrong epochs", w.shareFetch(inEpoch(7)), ackInEpoch(7), w.shareFetch(inEpoch(-2)))

	unnamed := func(r *request) { r.Topics = nil }
	answer := w.startFetch(unnamed, patiently)
	s.store(topic, newBatch("a", "b", "c"))
	s.note("it waits for its partitions without naming them", answer())
	s.store(topic, newBatch("d"))
	s.note("forgetting the partition", w.shareFetch(unnamed, func(r *request) {
		r.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: w.topicID, Partitions: []int32{0}}}
	}), w.shareFetch(unnamed))
	s.note("its records can still be settled", w.acknowledge(acks(0, 0, accept)))
	s.note("naming it again", w.shareFetch(patiently))
	s.note("closing", w.closeSession(acks(1, 1, accept)), "and going on", w.shareFetch(inEpoch(1)))

	next := s.sharer(w.group, topic).awaitShare(1)
	s.note("releases the rest", next.gather(2))
	must(s.t, next.conn.Close())
	last := s.sharer(w.group, topic).awaitShare(1)
	s.note("so does a dropped connection", last.gather(2))
	last.sessionEpoch = 0
	s.note("a new session of the member keeps its records", last.shareFetch(), last.acknowledge(acks(2, 2, accept)))
	s.note("closing with a fetch", last.shareFetch(inEpoch(closingEpoch), acking(acks(3, 3, accept))))
	s.noteSoon("leaves", func() any { return s.shareLag(w.group, topic) })

	w.sessionEpoch = 0
	s.note("an unknown topic", w.shareFetch(func(r *request) { r.Topics[0].TopicID = [16]byte{9} }))
	w.sessionEpoch = 0
	s.note("an unknown partition", w.shareFetch(func(r *request) { r.Topics[0].Partitions[0].Partition = 5 }))
}

func caseShareLimits(s *session) {
	topic := s.topic(1)
	s.store(topic, newBatch("a", "b", "c"), newBatch("d", "e", "f"), newBatch("g", "h"), newBatch("i"))
	w := s.sharer(s.shareGroup(), topic).awaitShare(1)
	type request = kmsg.ShareFetchRequest
	const batchOptimized, recordLimit = 0, 1
	atMost := func(records int32, mode int8) func(*request) {
		return func(r *request) { r.MaxRecords, r.BatchSize, r.ShareAcquireMode = records, records, mode }
	}
	s.note("two records, in whole batches", w.shareFetch(patiently, atMost(2, batchOptimized)))
	s.note("exactly two", w.shareFetch(patiently, atMost(2, recordLimit)))
	s.note("exactly one", w.shareFetch(patiently, atMost(1, recordLimit)))
	s.note("none", w.shareFetch(atMost(0, recordLimit)))
	s.note("one byte", w.shareFetch(patiently, func(r *request) { r.MaxBytes = 1 }))
	s.note("the rest", w.shareFetch(patiently))

	for _, limit := range []int{2, 3} {
		topic = s.topic(1)
		s.store(topic, newBatch("a", "b"))
		w = s.sharer(s.shareGroup(fmt.Sprint("share.delivery.count.limit=", limit)), topic).awaitShare(1)
		for range limit - 1 {
			w.gather(2)
			w.acknowledge(acks(0, 1, release))
		}
		s.store(topic, newBatch("c"))
		s.note(words("the last of", limit, "attempts"), w.shareFetch(patiently))
	}
	s.note("and the next", w.shareFetch(patiently), "and then", w.shareFetch(patiently))
}

func caseShareLeases(s *session) {
	topic := s.topic(1)
	s.store(topic, newBatch("a", "b"))
	w := s.sharer(s.shareGroup("share.record.lock.duration.ms=1000"), topic).awaitShare(1)
	other := s.sharer(w.group, topic).awaitShare(1)
	w.gather(2)
	s.note("a lease that runs out", other.gather(2), "cannot be used", w.acknowledge(acks(0, 1, accept)), w.acknowledge(acks(0, 1, renew)))
	s.note("its length is told", call(other.session, other.fetchRequest()).AcquisitionLockTimeoutMillis)

	w = s.sharer(s.shareGroup(), topic).awaitShare(1)
	w.gather(2)
	type request = kmsg.ShareFetchRequest
	renewing := func(r *request) { r.IsRenewAck = true }
	noRecords := func(r *request) { r.MaxWaitMillis, r.MinBytes, r.MaxBytes, r.MaxRecords = 0, 0, 0, 0 }
	s.note("renewing one and accepting the other", w.acknowledge(acks(0, 1, renew, accept)))
	s.store(topic, newBatch("c"))
	s.note("renewing in a fetch takes no records", w.shareFetch(acking(acks(0, 0, renew)), renewing, noRecords))
	s.note("and may ask for none", w.shareFetch(acking(acks(0, 0, renew)), renewing))
	unflagged := w.acknowledgeRequest(acks(0, 0, renew))
	unflagged.IsRenewAck = false
	s.note("renewing without saying so", w.sendAcks(unflagged))
	w.at(kmsg.ShareAcknowledge, 1, func() { s.note("in version 1", w.acknowledge(acks(0, 0, renew))) })
	s.note("the lease is still good", w.acknowledge(acks(0, 0, accept)))

	w = s.sharer(s.shareGroup("share.renew.acknowledge.enable=false"), topic).awaitShare(1)
	w.gather(3)
	s.note("renewing where it is turned off", w.acknowledge(acks(0, 0, renew)))
}

func caseShareTransactions(s *session) {
	topic := s.topic(1)
	x := s.txn(s.name(), topic, time.Minute)
	x.put("aborted")
	x.end(abort)
	x.put("committed")
	x.end(commit)
	s.store(topic, newBatch("plain"))
	x.put("open")
	s.note("by default", s.sharer(s.shareGroup(), topic).awaitShare(1).gather(4))
	w := s.sharer(s.shareGroup("share.isolation.level=read_committed"), topic).awaitShare(1)
	s.note("read_committed", w.gather(2), w.shareFetch())
	x.end(commit)
	s.note("after the commit", w.gather(1))
}

func caseShareOffsets(s *session) {
	topic, unread := s.topic(2), s.topic(1)
	s.store(topic, newBatch("a", "b", "c"))
	group := s.shareGroup()
	s.note("an unknown group", s.shareOffsets(group, ""), s.shareOffsets(group, topic, 0), s.deleteShareOffsets(group, topic))
	w := s.sharer(group, topic).awaitShare(2)
	w.gather(3)
	w.closeSession(acks(0, 0, accept))
	s.everyVersion(kmsg.DescribeShareGroupOffsets, func(v int16) {
		s.noteSoon(words("in version", v), func() any { return s.shareOffsets(group, topic, 0) })
	})
	s.note("a topic that it has not read", s.shareOffsets(group, unread, 0))
	s.note("an unknown topic", s.shareOffsets(group, "no-such-topic", 0))
	s.note("with a member", s.alterShareOffset(group, topic, 0, 0), s.deleteShareOffsets(group, topic))
	w.leaveGroup()

	s.note("moving it back", s.alterShareOffset(group, topic, 0, 0))
	s.noteSoon("then", func() any { return s.shareOffsets(group, topic, 0) })
	s.note("moving it in an unknown topic or partition", s.alterShareOffset(group, "no-such-topic", 0, 0), s.alterShareOffset(group, topic, 9, 0))
	s.note("deleting an unknown topic's, and an unread one's", s.deleteShareOffsets(group, "no-such-topic"), s.deleteShareOffsets(group, unread))
	s.note("deleting", s.deleteShareOffsets(group, topic), s.shareOffsets(group, ""), s.describeSharers(group))

	fresh := s.name()
	s.note("moving a group makes it", s.alterShareOffset(fresh, topic, 0, 2), s.describeSharers(fresh))
	s.note("and it starts there", s.sharer(fresh, topic).awaitShare(2).gather(1))

	late := s.sharer(s.name(), topic).awaitShare(2)
	s.note("by default a group starts at the end", late.shareFetch())
	eventually(s.t, func() error { // Kafka finds the end in the background.
		s.store(topic, newBatch("later"))
		answer := late.shareFetch()
		return need(strings.Contains(answer, "later") && !strings.Contains(answer, "2:c"), "it gets %s", answer)
	})
}

func caseShareSettings(s *session) {
	group := s.name()
	describe := func() (found []string) {
		resp := call(s, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{
			"share.auto.offset.reset", "share.delivery.count.limit", "share.heartbeat.interval.ms", "share.isolation.level", "share.partition.max.record.locks",
			"share.record.lock.duration.ms", "share.renew.acknowledge.enable", "share.session.timeout.ms",
			"errors.deadletterqueue.topic.name", "errors.deadletterqueue.copy.record.enable",
		}}}})
		for _, c := range resp.Resources[0].Configs {
			found = append(found, words(c.Name, quoted(c.Value), c.Source, c.ConfigType))
		}
		return slices.Sorted(slices.Values(found))
	}
	set := func(name, value string) code { return s.alterGroup(group, name, &value) }
	s.note("at first", describe())
	s.note("bad values", set("share.auto.offset.reset", "none"), set("share.isolation.level", "dirty"), set("share.delivery.count.limit", "1"),
		set("share.record.lock.duration.ms", "1"), set("share.session.timeout.ms", "1"), set("errors.deadletterqueue.topic.name", "__dead"))
	s.note("good ones", set("share.auto.offset.reset", "by_duration:PT1H"), set("share.heartbeat.interval.ms", "100"), set("share.session.timeout.ms", "1000"))
	s.noteSoon("then", func() any { return describe() })
	topic := s.topic(1)
	s.store(topic, newBatch("old"), newBatch("new").at(sinceBase()))
	w := s.sharer(group, topic)
	s.note("a member is told", w.beat())
	s.note("and gets the last hour's records", w.awaitShare(1).gather(1))
	s.noteSoon("a silent member is removed", func() any { return s.describeSharers(group) })
}

func caseShareDeadLetters(s *session) {
	for _, copied := range []string{"false", "true"} {
		topic, letters := s.topic(1), "dlq."+s.name()
		_, err := s.admin.CreateTopic(s.ctx(), 1, -1, map[string]*string{"errors.deadletterqueue.group.enable": new("true")}, letters)
		must(s.t, err)
		s.awaitTopic(letters, 1)
		s.store(topic, newBatch("k=rejected", "failing", "fine").with(func(b *batch) { b.records[0].Headers = []kmsg.Header{{Key: "own", Value: []byte("header")}} }))
		group := s.shareGroup("errors.deadletterqueue.topic.name="+letters, "errors.deadletterqueue.copy.record.enable="+copied, "share.delivery.count.limit=2")
		w := s.sharer(group, topic).awaitShare(1)
		w.gather(3)
		w.acknowledge(acks(0, 2, reject, release, accept))
		w.gather(1)
		w.acknowledge(acks(1, 1, release))
		eventually(s.t, func() error { return need(len(s.scan(letters)) >= 2, "the dead letters have not come") })
		var found []string
		for _, r := range s.scan(letters) {
			text := words(quoted(new(string(r.Key))), quoted(new(string(r.Value))))
			for _, h := range r.Headers {
				text += " " + h.Key + "=" + strings.NewReplacer(topic, "TOPIC", group, "GROUP").Replace(string(h.Value))
			}
			found = append(found, "("+text+")")
		}
		s.note("with copies "+copied, slices.Sorted(slices.Values(found)))
	}
}
