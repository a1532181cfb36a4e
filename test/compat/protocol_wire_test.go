package compat

import (
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func caseAPIVersions(s *session) {
	req := &kmsg.ApiVersionsRequest{ClientSoftwareName: "raw", ClientSoftwareVersion: "1"}
	s.everyVersion(kmsg.ApiVersions, func(int16) { s.note("every version", code(call(s, req).ErrorCode)) })

	offered := map[kmsg.Key]versionRange{}
	for _, k := range call(s, req).ApiKeys {
		offered[kmsg.Key(k.ApiKey)] = versionRange{k.MinVersion, k.MaxVersion}
	}
	lacking := []string{}
	for _, key := range slices.Sorted(maps.Keys(versions)) {
		if got, ok := offered[key]; !ok || got.min > versions[key].min || got.max < versions[key].max {
			lacking = append(lacking, key.Name())
		}
	}
	s.note("APIs that lack a needed version", lacking)
	s.note("Produce is offered from", offered[kmsg.Produce].min)

	s.at(kmsg.ApiVersions, 99, func() {
		var v0 kmsg.ApiVersionsResponse
		s.readInto(&v0, s.write(req))
		s.note("a version too new gets a v0 answer", code(v0.ErrorCode), "with versions", len(v0.ApiKeys) > 0)
	})
	s.note("the connection stays open", code(call(s, req).ErrorCode))
}

func caseBadFrames(s *session) {
	for _, c := range []struct {
		name  string
		frame []byte
	}{
		{"a negative size", []byte{0xff, 0xff, 0xff, 0xff, 0, 3, 0, 1, 0, 0, 0, 1, 0, 0}},
		{"a size of 2 GiB", []byte{0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0}},
		{"that size alone", []byte{0x7f, 0xff, 0xff, 0xff}},
		{"an unknown API", []byte{0, 0, 0, 10, 0x7f, 0, 0, 0, 0, 0, 0, 1, 0, 0}},
		{"a header cut short", []byte{0, 0, 0, 3, 0, 3, 0}},
		{"a body cut short", []byte{0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff}},
		{"an HTTP request", []byte("GET / HTTP/1.1\r\n\r\n")},
	} {
		bad := s.another()
		_, err := bad.conn.Write(c.frame)
		must(s.t, err)
		s.note(c.name+" closes the connection", bad.closedByBroker())
	}
	s.note("other connections go on", len(s.metadata().Brokers))
}

func casePipelining(s *session) {
	topic := s.topic(1)
	waiting, _ := s.fetchRequest(topic, 0)
	waiting.MinBytes, waiting.MaxWaitMillis = 1<<20, 200
	fetchReply := post(s, waiting)
	var replies []func() *kmsg.ProduceResponse
	for i := range 4 {
		replies = append(replies, post(s, produceRequest(topic, 0, newBatch(strconv.Itoa(i)).bytes())))
	}
	silent := produceRequest(topic, 0, newBatch("unacknowledged").bytes())
	silent.Acks = 0
	s.write(silent)
	lastReply := post(s, produceRequest(topic, 0, newBatch("last").bytes()))
	end, _ := listOffsetsRequest(topic, latest)
	endReply := post(s, end)

	s.note("a waiting fetch is answered first", code(fetchReply().ErrorCode))
	for i, reply := range replies {
		s.note(words("produce", i), produced(reply()))
	}
	s.note("acks=0 gets no answer, and keeps its place", produced(lastReply()))
	s.note("a later request sees the writes before it", listed(endReply()))
}

func caseMetadata(s *session) {
	topic := s.topic(2)
	isOurs := func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == topic }
	s.everyVersion(kmsg.Metadata, func(v int16) {
		resp := s.metadata(topic)
		node := resp.Brokers[0]
		s.note("the broker", len(resp.Brokers), "node", node.NodeID, net.JoinHostPort(node.Host, strconv.Itoa(int(node.Port))) == s.nodes[0].Addr)
		var partitions []string
		for _, p := range resp.Topics[0].Partitions {
			partitions = append(partitions, words(p.Partition, code(p.ErrorCode), "leader", p.Leader, p.Replicas, p.ISR))
		}
		s.note("the topic", code(resp.Topics[0].ErrorCode), slices.Sorted(slices.Values(partitions)))
		if v == 0 {
			s.note("in v0 an empty list means all", slices.ContainsFunc(s.metadata().Topics, isOurs))
			return
		}
		s.note("the controller", resp.ControllerID)
		s.note("an empty list means none", len(s.metadata().Topics))
		s.note("null means all", slices.ContainsFunc(call(s, &kmsg.MetadataRequest{}).Topics, isOurs))
	})
	s.note("it has a cluster ID and a topic ID", *s.metadata().ClusterID != "", s.topicID(topic) != [16]byte{})
	s.note("an unknown topic", code(s.metadata(s.name()).Topics[0].ErrorCode))

	byID := func(id [16]byte) kmsg.MetadataResponseTopic {
		return call(s, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).Topics[0]
	}
	s.note("by ID", isOurs(byID(s.topicID(topic))))
	s.note("an unknown ID", code(byID([16]byte{1, 2, 3}).ErrorCode))

	create := func(name string) code {
		req := &kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
		return code(call(s, req).Topics[0].ErrorCode)
	}
	s.note("creating a bad name", create("../x"))
	asked, implied := s.name(), s.name()
	create(asked)
	s.at(kmsg.Metadata, 3, func() { s.metadata(implied) })
	s.noteSoon("partitions of a topic created on request", func() any { return len(s.metadata(asked).Topics[0].Partitions) })
	s.noteSoon("before v4 creation is implied", func() any { return len(s.metadata(implied).Topics[0].Partitions) })
}

func caseDescribeCluster(s *session) {
	s.everyVersion(kmsg.DescribeCluster, func(int16) {
		resp := call(s, kmsg.NewPtrDescribeClusterRequest())
		s.note("the cluster", code(resp.ErrorCode), "controller", resp.ControllerID, "brokers", len(resp.Brokers),
			"same ID as Metadata", resp.ClusterID == *s.metadata().ClusterID)
	})
}

func caseFindCoordinator(s *session) {
	s.everyVersion(kmsg.FindCoordinator, func(v int16) {
		for kind, label := range []string{"of a group", "of a transaction"}[:min(v+1, 2)] {
			resp := call(s, &kmsg.FindCoordinatorRequest{CoordinatorType: int8(kind), CoordinatorKey: "a", CoordinatorKeys: []string{"a", "b"}})
			if v < 4 {
				s.note(label, code(resp.ErrorCode), "node", resp.NodeID)
				continue
			}
			s.note("answers to two keys", len(resp.Coordinators))
			for _, c := range resp.Coordinators {
				s.note(label, code(c.ErrorCode), "node", c.NodeID)
			}
		}
	})
}
