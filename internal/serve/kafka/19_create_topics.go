package kafka

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// CreateTopics v2-7. A request's topics are one change, and each has its own result.
// A topic can take writes when the reply arrives, whatever the timeout.

func createTopics(c *call, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	repeated := repeats(req.Topics, name)
	asked := distinct(req.Topics, name)
	resp.Topics = make([]kmsg.CreateTopicsResponseTopic, len(asked))
	var topics []broker.NewTopic
	var outs []*kmsg.CreateTopicsResponseTopic
	for i, t := range asked {
		out := &resp.Topics[i]
		*out = kmsg.CreateTopicsResponseTopic{Topic: t.Topic, NumPartitions: -1, ReplicationFactor: -1}
		n, err := newTopic(t)
		if _, own := n.Settings["dedup.window.ms"]; !own && isConnectWorker(c.clientID) {
			n.Settings["dedup.window.ms"] = "0"
		}
		if repeated[t.Topic] {
			err = namedTwice(t.Topic)
		}
		if out.ErrorCode, out.ErrorMessage = adminCode(err), errorMessage(err); err == nil {
			topics, outs = append(topics, n), append(outs, out)
		}
	}
	created, view, errs := c.broker.CreateTopics(c.ctx, topics, req.ValidateOnly)
	for i, out := range outs {
		if out.ErrorCode, out.ErrorMessage = adminCode(errs[i]), errorMessage(errs[i]); errs[i] == nil {
			describeCreated(c, view, created[i], out)
		}
	}
}

// isConnectWorker reports whether a client is Kafka Connect making a topic for itself, which a default window
// must not reach. Its dead-letter topics and its own state can have any name, so only the client's ID tells.
func isConnectWorker(clientID string) bool {
	return strings.HasPrefix(clientID, "connector-dlq-adminclient-") || strings.HasSuffix(clientID, "-shared-admin")
}

func newTopic(t kmsg.CreateTopicsRequestTopic) (broker.NewTopic, error) {
	n := broker.NewTopic{Name: t.Topic, Partitions: t.NumPartitions, Replicas: int(t.ReplicationFactor), Settings: settings.Values{}}
	for _, setting := range t.Configs {
		if setting.Value == nil {
			return n, fault.New(fault.InvalidSetting, "%.100s has a null value", setting.Name)
		}
		n.Settings[setting.Name] = *setting.Value
	}
	if len(t.ReplicaAssignment) > 0 {
		if t.NumPartitions != -1 || t.ReplicationFactor != -1 {
			return n, fault.New(fault.InvalidRequest, "with an assignment of replicas, the numbers of partitions and replicas must be -1")
		}
		n.Assignment = make([][]shard.NodeID, len(t.ReplicaAssignment))
		for _, a := range t.ReplicaAssignment {
			if a.Partition < 0 || int(a.Partition) >= len(n.Assignment) || n.Assignment[a.Partition] != nil || len(a.Replicas) == 0 {
				return n, fault.New(fault.InvalidAssignment, "an assignment must list replicas once for each partition from 0 to %d", len(n.Assignment)-1)
			}
			n.Assignment[a.Partition] = convertIDs[shard.NodeID](a.Replicas)
		}
	}
	return n, nil
}

func describeCreated(c *call, view *meta.View, created *meta.Topic, out *kmsg.CreateTopicsResponseTopic) {
	out.TopicID = created.ID
	if err := c.broker.Authorize(c.ctx, acl.DescribeConfigs, acl.Topic(created.Name)); err != nil {
		out.ConfigErrorCode = errorCode(err)
		return
	}
	out.NumPartitions = int32(len(created.Partitions))
	out.ReplicationFactor = int16(len(view.Shards.Get(created.Partitions[0]).Replicas))
	for _, s := range view.DescribeTopic(created) {
		out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: s.Name, Value: &s.Value, Source: int8(s.Source)})
	}
}
