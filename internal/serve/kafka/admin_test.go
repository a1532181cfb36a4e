package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func metadataRequest(version int16, names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func TestMetadataSelectsAndCreatesTopics(t *testing.T) {
	s := startServer(t)
	topic, c := s.topic("a", 2), s.dial()
	expect(t, "empty in v0", len(ask(c, metadataRequest(0)).Topics), 1)
	for version := int16(1); version <= 13; version++ {
		expect(t, "empty", len(ask(c, metadataRequest(version)).Topics), 0)
		all := ask(c, &kmsg.MetadataRequest{Version: version})
		p := all.Topics[0].Partitions[1]
		expect(t, "partition", [][]int32{{p.Partition, p.Leader, all.ControllerID}, p.Replicas, p.ISR}, [][]int32{{1, 1, 1}, {1}, {1}})
		expect(t, "address", fmt.Sprintf("%s:%d", all.Brokers[0].Host, all.Brokers[0].Port), s.addr)
	}
	byID := ask(c, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: topic.ID}, {TopicID: [16]byte{1}}}})
	expect(t, "by ID", *byID.Topics[0].Topic, "a")
	expectCode(t, "an unknown ID", byID.Topics[1].ErrorCode, kerr.UnknownTopicID)

	expectCode(t, "not allowed to create", ask(c, metadataRequest(4, "b")).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	implied := ask(c, metadataRequest(3, "b", "b", "../x", "__consumer_offsets")).Topics
	for i, want := range []error{nil, kerr.InvalidTopicException, kerr.UnknownTopicOrPartition} {
		expectCode(t, *implied[i].Topic, implied[i].ErrorCode, want)
	}
	expectCode(t, "a write to the new topic", c.produce("b", 0, batchOf("x")).ErrorCode, nil)
}

func TestEveryReplyGivesTheAdvertisedAddress(t *testing.T) {
	s := startServer(t)
	s.node.Advertise(map[string]string{"PLAINTEXT": "log.example:19", "OTHER": "other.example:20"})
	c := s.dial()
	m := ask(c, metadataRequest(13)).Brokers[0]
	d := ask(c, &kmsg.DescribeClusterRequest{Version: 2, EndpointType: endpointOfBrokers}).Brokers[0]
	g := ask(c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	x := ask(c, &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: coordinatorOfTxn, CoordinatorKeys: []string{"x"}}).Coordinators[0]
	expect(t, "hosts", []string{m.Host, d.Host, g.Host, x.Host}, slices.Repeat([]string{"log.example"}, 4))
	expect(t, "ports", []int32{m.Port, d.Port, g.Port, x.Port}, []int32{19, 19, 19, 19})
}

func TestCreateGrowAndDeleteTopics(t *testing.T) {
	c := startServer(t).dial()
	type topic = kmsg.CreateTopicsRequestTopic
	type assigned = []kmsg.CreateTopicsRequestTopicReplicaAssignment
	set := func(name, value string) []kmsg.CreateTopicsRequestTopicConfig {
		return []kmsg.CreateTopicsRequestTopicConfig{{Name: name, Value: &value}}
	}
	create := func(dryRun bool, topics ...topic) kmsg.CreateTopicsResponseTopic {
		return ask(c, &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: dryRun, Topics: topics}).Topics[0]
	}
	good := topic{Topic: "a", NumPartitions: 3, ReplicationFactor: -1, Configs: set("retention.ms", "5")}
	expectCode(t, "a dry run", create(true, good).ErrorCode, nil)
	expectCode(t, "twice in a request", create(false, good, good).ErrorCode, kerr.InvalidRequest)
	first := create(false, good)
	expect(t, "created", []int{int(first.ErrorCode), int(first.NumPartitions), int(first.ReplicationFactor)}, []int{0, 3, 1})
	for _, tc := range []struct {
		topic topic
		want  error
	}{
		{good, kerr.TopicAlreadyExists},
		{topic{Topic: "../x", NumPartitions: 1, ReplicationFactor: 1}, kerr.InvalidTopicException},
		{topic{Topic: "none", ReplicationFactor: 1}, kerr.InvalidPartitions},
		{topic{Topic: "two", NumPartitions: 1, ReplicationFactor: 2}, kerr.InvalidReplicationFactor},
		{topic{Topic: "zero", NumPartitions: 1}, kerr.InvalidReplicationFactor},
		{topic{Topic: "typo", NumPartitions: 1, ReplicationFactor: 1, Configs: set("retension.ms", "5")}, kerr.InvalidConfig},
		{topic{Topic: "gap", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: assigned{{Partition: 1, Replicas: []int32{1}}}}, kerr.InvalidReplicaAssignment},
		{topic{Topic: "both", NumPartitions: 1, ReplicationFactor: 1, ReplicaAssignment: assigned{{Replicas: []int32{1}}}}, kerr.InvalidRequest},
		{topic{Topic: "placed", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: assigned{{Replicas: []int32{1}}}}, nil},
	} {
		expectCode(t, tc.topic.Topic, create(false, tc.topic).ErrorCode, tc.want)
	}

	grow := &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "a", Count: 5}}}
	expectCode(t, "grow", ask(c, grow).Topics[0].ErrorCode, nil)
	expectCode(t, "grow to the same", ask(c, grow).Topics[0].ErrorCode, kerr.InvalidPartitions)
	expectCode(t, "write to a new partition", c.produce("a", 4, batchOf("x")).ErrorCode, nil)
	dirs := ask(c, &kmsg.DescribeLogDirsRequest{Version: 5, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: "a", Partitions: []int32{4}}}})
	expect(t, "its size", dirs.Dirs[0].Topics[0].Partitions, []kmsg.DescribeLogDirsResponseDirTopicPartition{{Partition: 4, Size: int64(len(batchOf("x")))}})

	byID := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: first.TopicID}}}
	expect(t, "deleted", *ask(c, byID).Topics[0].Topic, "a")
	expect(t, "the same ID again", create(false, good).TopicID == first.TopicID, false)
	expectCode(t, "the old ID", ask(c, byID).Topics[0].ErrorCode, kerr.UnknownTopicID)
	byName := &kmsg.DeleteTopicsRequest{Version: 1, TopicNames: []string{"a"}}
	expectCode(t, "by name", ask(c, byName).Topics[0].ErrorCode, nil)
	expectCode(t, "gone", ask(c, byName).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestSettingsChangeLive(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1)
	c := s.dial()
	const topic, node = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker
	alter := func(kind kmsg.ConfigResourceType, of, name string, op kmsg.IncrementalAlterConfigOp, value string) int16 {
		return ask(c, &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: kind, ResourceName: of, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}}},
		}}).Resources[0].ErrorCode
	}
	describe := func(kind kmsg.ConfigResourceType, of, name string) string {
		got := ask(c, &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kind, ResourceName: of, ConfigNames: []string{name}},
		}}).Resources[0].Configs[0]
		return fmt.Sprint(*got.Value, " ", got.Source)
	}
	expectCode(t, "set", alter(topic, "a", "max.message.bytes", kmsg.IncrementalAlterConfigOpSet, "100"), nil)
	expectCode(t, "the next write", c.produce("a", 0, batchOf(strings.Repeat("x", 100))).ErrorCode, kerr.MessageTooLarge)
	expect(t, "described", describe(topic, "a", "max.message.bytes"), "100 DYNAMIC_TOPIC_CONFIG")
	expectCode(t, "a bad value", alter(topic, "a", "retention.ms", kmsg.IncrementalAlterConfigOpSet, "soon"), kerr.InvalidConfig)
	expectCode(t, "no such topic", alter(topic, "b", "retention.ms", kmsg.IncrementalAlterConfigOpSet, "1"), kerr.UnknownTopicOrPartition)
	expectCode(t, "another broker", alter(node, "2", "log.retention.ms", kmsg.IncrementalAlterConfigOpSet, "1"), kerr.InvalidRequest)

	expectCode(t, "a default", alter(node, "", "log.retention.ms", kmsg.IncrementalAlterConfigOpSet, "9000000"), nil)
	expect(t, "the topic's", describe(topic, "a", "retention.ms"), "9000000 DYNAMIC_DEFAULT_BROKER_CONFIG")
	expect(t, "the broker's", describe(node, "1", "log.retention.ms"), "9000000 DYNAMIC_DEFAULT_BROKER_CONFIG")

	replaced := ask(c, &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: topic, ResourceName: "a"}}})
	expectCode(t, "replace", replaced.Resources[0].ErrorCode, nil)
	expectCode(t, "the write after it", c.produce("a", 0, batchOf(strings.Repeat("x", 100))).ErrorCode, nil)
}

func TestMovesAndElectionsOnOneNode(t *testing.T) {
	s := startServer(t)
	s.topic("a", 4)
	c := s.dial()
	moved := ask(c, &kmsg.AlterPartitionAssignmentsRequest{Version: 1, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: "a", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{
			{Partition: 0, Replicas: []int32{1}}, {Partition: 1, Replicas: []int32{9}}, {Partition: 2}, {Partition: 3, Replicas: []int32{}},
			{Partition: 0, Replicas: []int32{1, 2}}, {Partition: 4, Replicas: []int32{1}},
		},
	}}}).Topics[0].Partitions
	for i, want := range []error{
		nil, kerr.InvalidReplicaAssignment, kerr.NoReassignmentInProgress, kerr.InvalidReplicaAssignment, kerr.InvalidReplicationFactor, kerr.UnknownTopicOrPartition,
	} {
		expectCode(t, fmt.Sprint("move ", i), moved[i].ErrorCode, want)
	}
	expect(t, "moves under way", len(ask(c, &kmsg.ListPartitionReassignmentsRequest{}).Topics), 0)

	for _, kind := range []int8{electPreferred, electUnclean} {
		elected := ask(c, &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "a", Partitions: []int32{0, 4}}}})
		expectCode(t, "the only replica", elected.Topics[0].Partitions[0].ErrorCode, kerr.ElectionNotNeeded)
		expectCode(t, "no such partition", elected.Topics[0].Partitions[1].ErrorCode, kerr.UnknownTopicOrPartition)
	}
	expect(t, "elections of all", len(ask(c, &kmsg.ElectLeadersRequest{}).Topics[0].Partitions), 0)
}
