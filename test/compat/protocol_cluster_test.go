package compat

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func caseDescribeTopicPartitions(s *session) {
	names := []string{s.topic(3), s.topic(3)}
	slices.Sort(names)
	a, b := names[0], names[1]
	missing := a + "-missing"
	short := map[string]string{a: "a", b: "b", missing: "missing", "bad name": "bad"}
	type cursor = kmsg.DescribeTopicPartitionsRequestCursor
	ask := func(limit int32, from *cursor, topics ...string) *kmsg.DescribeTopicPartitionsResponse {
		req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit, Cursor: from}
		for _, name := range topics {
			req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
		}
		return call(s, req)
	}
	page := func(limit int32, from *cursor, topics ...string) (answer []string) {
		resp := ask(limit, from, topics...)
		for _, t := range resp.Topics {
			var indexes []int32
			for _, p := range t.Partitions {
				indexes = append(indexes, p.Partition)
			}
			answer = append(answer, words(short[*t.Topic], code(t.ErrorCode), indexes))
		}
		if next := resp.NextCursor; next != nil {
			answer = append(answer, words("next", short[next.Topic], next.Partition))
		}
		return answer
	}
	s.note("in order of name, each once", page(100, nil, b, a, b))
	s.note("a page that ends inside a topic", page(2, nil, a, b))
	s.note("a page that ends with a topic", page(1, &cursor{Topic: a, Partition: 2}, a, b))
	s.note("the last page", page(3, &cursor{Topic: b}, a, b))
	s.note("a limit of none", page(0, nil, a))
	s.note("a cursor past the last partition", page(100, &cursor{Topic: a, Partition: 9}, a, b))
	s.note("a cursor in a topic not asked for", page(100, &cursor{Topic: a}, b))
	s.note("a negative cursor", page(100, &cursor{Topic: a, Partition: -1}, a))
	s.note("all topics, from a cursor", page(1, &cursor{Topic: a, Partition: 1}))
	s.note("an unknown topic", page(100, nil, missing))
	s.note("a bad name", page(100, nil, "bad name"))

	t := ask(1, nil, a).Topics[0]
	p := t.Partitions[0]
	s.note("a topic", "same ID", t.TopicID == s.topicID(a), "internal", t.IsInternal, "rights", t.AuthorizedOperations)
	s.note("a partition", code(p.ErrorCode), "leader", p.LeaderID, "same epoch", p.LeaderEpoch == s.leaderEpoch(a), p.Replicas, p.ISR, p.OfflineReplicas,
		fmt.Sprintf("eligible %#v %#v", p.EligibleLeaderReplicas, p.LastKnownELR))
}

func caseListConfigResources(s *session) {
	topic, group := s.topic(1), s.name()
	setting := alterConfigRequest(group, kmsg.IncrementalAlterConfigOpSet, "consumer.session.timeout.ms", "50000")
	setting.Resources[0].ResourceType = kmsg.ConfigResourceTypeGroupConfig
	s.note("giving a group a setting", code(call(s, setting).Resources[0].ErrorCode))
	list := func(kinds ...kmsg.ConfigResourceType) string {
		req := new(kmsg.ListConfigResourcesRequest)
		for _, kind := range kinds {
			req.ResourceTypes = append(req.ResourceTypes, int8(kind))
		}
		resp := call(s, req)
		has := func(kind kmsg.ConfigResourceType, name string) bool {
			return slices.ContainsFunc(resp.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
				return r.Type == int8(kind) && r.Name == name
			})
		}
		return words(code(resp.ErrorCode), "topic", has(kmsg.ConfigResourceTypeTopic, topic), "broker", has(kmsg.ConfigResourceTypeBroker, "1"),
			"group", has(kmsg.ConfigResourceTypeGroupConfig, group))
	}
	s.noteSoon("all", func() any { return list() })
	s.note("topics", list(kmsg.ConfigResourceTypeTopic))
	s.note("brokers", list(kmsg.ConfigResourceTypeBroker))
	s.note("groups", list(kmsg.ConfigResourceTypeGroupConfig))
	s.note("the other types", list(kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics))
	s.note("an unknown type", list(kmsg.ConfigResourceTypeTopic, 99))
	s.at(kmsg.ListConfigResources, 0, func() { s.note("client metrics, in v0", list()) })
}

func caseDescribeQuorum(s *session) {
	describe := func(topic string, partition int32) kmsg.DescribeQuorumResponseTopicPartition {
		return call(s, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
			{Topic: topic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}}},
		}}).Topics[0].Partitions[0]
	}
	const metadata = "__cluster_metadata"
	s.everyVersion(kmsg.DescribeQuorum, func(v int16) {
		p := describe(metadata, 0)
		voter := p.CurrentVoters[0]
		s.note("the quorum", code(p.ErrorCode), "leader", p.LeaderID, "voters", len(p.CurrentVoters), "observers", len(p.Observers))
		s.note("its voter", voter.ReplicaID, "has what is committed", voter.LogEndOffset >= p.HighWatermark)
		s.note(words("its times, from v1", v >= 1), voter.LastFetchTimestamp > 0, voter.LastCaughtUpTimestamp > 0)
		s.note("another partition or topic", code(describe(metadata, 1).ErrorCode), code(describe("other", 0).ErrorCode))
	})
	before := describe(metadata, 0).HighWatermark
	s.topic(1)
	s.note("a new topic moves the high watermark", describe(metadata, 0).HighWatermark > before)
}

func caseFeatures(s *session) {
	const transactions = "transaction.version"
	levels := func() (found []string) {
		resp := call(s, &kmsg.ApiVersionsRequest{ClientSoftwareName: "raw", ClientSoftwareVersion: "1"})
		shared := func(name string) bool {
			return name == transactions || name == "group.version" || name == "share.version"
		}
		for _, f := range resp.SupportedFeatures {
			if shared(f.Name) {
				found = append(found, words(f.Name, "supported", f.MinVersion, f.MaxVersion))
			}
		}
		for _, f := range resp.FinalizedFeatures {
			if shared(f.Name) {
				found = append(found, words(f.Name, "in force", f.MinVersionLevel, f.MaxVersionLevel))
			}
		}
		slices.Sort(found)
		return append(found, words("has an epoch", resp.FinalizedFeaturesEpoch >= 0))
	}
	s.at(kmsg.ApiVersions, 3, func() { s.note("levels in v3", levels()) })

	const upgrade = 1
	update := func(name string, level int16, kind int8) string {
		resp := call(s, &kmsg.UpdateFeaturesRequest{TimeoutMillis: 60_000, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
			{Feature: name, MaxVersionLevel: level, UpgradeType: kind},
		}})
		return words(code(resp.ErrorCode), "results", len(resp.Results))
	}
	s.everyVersion(kmsg.UpdateFeatures, func(v int16) {
		s.note(words("the level in force, from v2", v >= 2), update(transactions, 2, upgrade))
		s.note("a level too high", update(transactions, 99, upgrade))
		s.note("a lower level as an upgrade", update(transactions, 1, upgrade))
		s.note("a negative level", update(transactions, -1, upgrade))
		s.note("an unknown feature", update("no.such.version", 1, upgrade))
	})
	s.note("an unknown kind of update", update(transactions, 2, 9))
	s.note("levels", levels())
}

func caseAlterReplicaLogDirs(s *session) {
	topic := s.topic(1)
	s.store(topic, newBatch("a"))
	own := call(s, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{0}}}}).Dirs[0].Dir
	move := func(dir, topic string, partition int32) code {
		return code(call(s, &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{partition}}}},
		}}).Topics[0].Partitions[0].ErrorCode)
	}
	s.everyVersion(kmsg.AlterReplicaLogDirs, func(int16) {
		s.note("to another directory", move(own+"-other", topic, 0))
		s.note("to its own", move(own, topic, 0))
		s.note("an unknown partition or topic", move(own, topic, 1), move(own, s.name(), 0))
	})
	s.note("the log", s.contents(topic))
}
