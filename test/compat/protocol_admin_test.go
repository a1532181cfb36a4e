package compat

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const adminTimeoutMillis = 60_000

func (s *session) createTopic(name string, change func(*kmsg.CreateTopicsRequest, *kmsg.CreateTopicsRequestTopic)) kmsg.CreateTopicsResponseTopic {
	s.t.Helper()
	req := &kmsg.CreateTopicsRequest{
		TimeoutMillis: adminTimeoutMillis,
		Topics:        []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 2, ReplicationFactor: 1}},
	}
	if change != nil {
		change(req, &req.Topics[0])
	}
	return call(s, req).Topics[0]
}

func (s *session) deleteTopic(topic kmsg.DeleteTopicsRequestTopic) code {
	s.t.Helper()
	req := &kmsg.DeleteTopicsRequest{TimeoutMillis: adminTimeoutMillis, Topics: []kmsg.DeleteTopicsRequestTopic{topic}}
	if topic.Topic != nil {
		req.TopicNames = []string{*topic.Topic}
	}
	return code(call(s, req).Topics[0].ErrorCode)
}

// describeConfig gives the value and source of each named setting.
func (s *session) describeConfig(kind kmsg.ConfigResourceType, resource string, names ...string) string {
	s.t.Helper()
	r := call(s, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: resource, ConfigNames: names},
	}}).Resources[0]
	var configs []string
	for _, c := range r.Configs {
		configs = append(configs, words(c.Name, quoted(c.Value), c.Source))
	}
	return words(code(r.ErrorCode), slices.Sorted(slices.Values(configs)))
}

func (s *session) alterConfig(topic string, op kmsg.IncrementalAlterConfigOp, name, value string) code {
	s.t.Helper()
	return code(call(s, alterConfigRequest(topic, op, name, value)).Resources[0].ErrorCode)
}

func alterConfigRequest(topic string, op kmsg.IncrementalAlterConfigOp, name, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}},
	}}}
}

type (
	createRequest = kmsg.CreateTopicsRequest
	newTopic      = kmsg.CreateTopicsRequestTopic
)

func caseCreateTopics(s *session) {
	s.everyVersion(kmsg.CreateTopics, func(int16) {
		name := s.name()
		s.note("a new topic", code(s.createTopic(name, nil).ErrorCode))
		s.note("the same again", code(s.createTopic(name, nil).ErrorCode))
	})
	for _, name := range []string{"", ".", "..", "../x", "a b", "é", strings.Repeat("x", 250)} {
		s.note(words("the name", quoted(new(name[:min(len(name), 8)]))), code(s.createTopic(name, nil).ErrorCode))
	}
	longest := s.name()
	longest += strings.Repeat("x", 249-len(longest))
	s.note("a name of 249 bytes", code(s.createTopic(longest, nil).ErrorCode))
	s.awaitTopic(longest, 2)
	s.note("a write to it", s.produce(longest, newBatch("a")))

	try := func(label string, change func(*createRequest, *newTopic)) {
		t := s.createTopic(s.name(), change)
		s.note(label, code(t.ErrorCode), "partitions", t.NumPartitions, "replicas", t.ReplicationFactor)
	}
	setting := func(name, value string) func(*createRequest, *newTopic) {
		return func(_ *createRequest, t *newTopic) {
			t.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: name, Value: &value}}
		}
	}
	placed := func(nodes ...int32) func(*createRequest, *newTopic) {
		return func(_ *createRequest, t *newTopic) {
			t.NumPartitions, t.ReplicationFactor = -1, -1
			t.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: nodes}}
		}
	}
	try("defaults", func(_ *createRequest, t *newTopic) { t.NumPartitions, t.ReplicationFactor = -1, -1 })
	try("no partitions", func(_ *createRequest, t *newTopic) { t.NumPartitions = 0 })
	try("no replicas", func(_ *createRequest, t *newTopic) { t.ReplicationFactor = 0 })
	try("more replicas than nodes", func(_ *createRequest, t *newTopic) { t.ReplicationFactor = 2 })
	try("placed by hand", placed(1))
	try("placed on an unknown node", placed(9))
	try("an unknown setting", setting("retension.ms", "1"))
	try("a setting that is no number", setting("retention.ms", "soon"))
	try("a setting out of range", setting("min.cleanable.dirty.ratio", "2"))
	try("an unknown policy", setting("cleanup.policy", "shred"))
	try("one name twice", func(r *createRequest, t *newTopic) { r.Topics = append(r.Topics, *t) })

	name := s.name()
	s.note("validating only", code(s.createTopic(name, func(r *createRequest, _ *newTopic) { r.ValidateOnly = true }).ErrorCode))
	created := s.createTopic(name, setting("segment.ms", "60000"))
	s.note("it was not created", code(created.ErrorCode))
	s.awaitTopic(name, 2)
	s.note("the answer has the ID", created.TopicID == s.topicID(name))
	for _, c := range created.Configs {
		if c.Name == "segment.ms" {
			s.note("the answer has the settings", quoted(c.Value), kmsg.ConfigSource(c.Source))
		}
	}
}

func caseDeleteTopics(s *session) {
	s.everyVersion(kmsg.DeleteTopics, func(int16) {
		topic := kmsg.DeleteTopicsRequestTopic{Topic: new(s.topic(1))}
		s.note("by name", s.deleteTopic(topic))
		s.note("the same again", s.deleteTopic(topic))
	})
	topic := s.topic(1)
	s.store(topic, newBatch("old"))
	stale, _ := s.fetchRequest(topic, 0)
	byID := kmsg.DeleteTopicsRequestTopic{TopicID: s.topicID(topic)}
	s.note("by ID", s.deleteTopic(byID))
	s.note("the same ID again", s.deleteTopic(byID))
	s.noteSoon("its metadata", func() any { return code(s.metadata(topic).Topics[0].ErrorCode) })
	s.noteSoon("a write to it", func() any { return s.produce(topic, newBatch("x")) })

	s.note("creating it again", code(s.createTopic(topic, nil).ErrorCode))
	s.awaitTopic(topic, 2)
	s.note("it has a new ID", s.topicID(topic) != byID.TopicID)
	s.note("and no records", s.fetch(topic, 0))
	s.note("a fetch by the old ID", s.fetched(call(s, stale)))
}

func caseCreatePartitions(s *session) {
	topic := s.topic(1)
	grow := func(topic string, count int32, validateOnly bool) code {
		return code(call(s, &kmsg.CreatePartitionsRequest{
			TimeoutMillis: adminTimeoutMillis, ValidateOnly: validateOnly,
			Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}},
		}).Topics[0].ErrorCode)
	}
	s.everyVersion(kmsg.CreatePartitions, func(v int16) {
		s.note("validating only", grow(topic, 20, true))
		s.note("one more", grow(topic, int32(v)+2, false))
		s.note("as many", grow(topic, int32(v)+2, false))
		s.note("fewer", grow(topic, 1, false))
		s.note("an unknown topic", grow("absent", 2, false))
	})
	s.awaitTopic(topic, 5)
	s.note("a write to the newest", produced(call(s, produceRequest(topic, 4, newBatch("a").bytes()))))
}

func caseConfigs(s *session) {
	topic := s.topic(1, "segment.ms=60000")
	describe := func(names ...string) func() any {
		return func() any { return s.describeConfig(kmsg.ConfigResourceTypeTopic, topic, names...) }
	}
	s.everyVersion(kmsg.DescribeConfigs, func(int16) {
		s.note("set, default and unknown names", describe("segment.ms", "cleanup.policy", "unknown")())
		s.note("an unknown topic", s.describeConfig(kmsg.ConfigResourceTypeTopic, "absent"))
	})
	for _, name := range []string{
		"compression.type", "delete.retention.ms", "max.compaction.lag.ms", "max.message.bytes", "message.timestamp.type",
		"min.cleanable.dirty.ratio", "min.compaction.lag.ms", "retention.bytes", "segment.bytes",
	} {
		s.note("the default of "+name, describe(name)())
	}
	s.note("the broker's", s.describeConfig(kmsg.ConfigResourceTypeBroker, "1", "num.partitions", "auto.create.topics.enable"))

	const set, unset = kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpDelete
	const add, subtract = kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract
	s.everyVersion(kmsg.IncrementalAlterConfigs, func(int16) {
		s.note("setting", s.alterConfig(topic, set, "max.message.bytes", "200"))
		s.note("setting an unknown name", s.alterConfig(topic, set, "retension.ms", "1"))
		s.note("setting a bad value", s.alterConfig(topic, set, "segment.ms", "-4"))
		s.note("setting on an unknown topic", s.alterConfig("absent", set, "segment.ms", "1000"))
		s.note("appending to what is no list", s.alterConfig(topic, add, "segment.ms", "1"))
	})
	s.noteSoon("after setting", describe("max.message.bytes", "segment.ms"))
	s.noteSoon("it takes effect", func() any { return s.produce(topic, newBatch("k="+strings.Repeat("x", 200))) })
	s.note("appending", s.alterConfig(topic, add, "cleanup.policy", "compact"))
	s.noteSoon("after appending", describe("cleanup.policy"))
	s.note("subtracting", s.alterConfig(topic, subtract, "cleanup.policy", "delete"))
	dry := alterConfigRequest(topic, set, "segment.ms", "5")
	dry.ValidateOnly = true
	s.note("validating only", code(call(s, dry).Resources[0].ErrorCode))
	s.note("unsetting", s.alterConfig(topic, unset, "max.message.bytes", ""))
	s.noteSoon("after those", describe("cleanup.policy", "max.message.bytes", "segment.ms"))

	s.everyVersion(kmsg.AlterConfigs, func(int16) {
		s.note("replacing all", code(call(s, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.bytes", Value: new("9000000")}},
		}}}).Resources[0].ErrorCode))
	})
	s.noteSoon("after replacing", describe("cleanup.policy", "retention.bytes", "segment.ms"))
}

func caseLogDirs(s *session) {
	topic := s.topic(2)
	s.store(topic, newBatch("a", "b"))
	s.everyVersion(kmsg.DescribeLogDirs, func(int16) {
		dirs := call(s, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{0}}}}).Dirs
		s.note("directories", len(dirs), code(dirs[0].ErrorCode))
		for _, t := range dirs[0].Topics {
			for _, p := range t.Partitions {
				s.note("the partition", t.Topic == topic, p.Partition, "bytes", p.Size, "lag", p.OffsetLag, "future", p.IsFuture)
			}
		}
	})
}
