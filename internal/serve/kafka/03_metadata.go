package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Metadata v0-13. Null means all topics and an empty list none, except in v0, where empty
// means all. A topic that it creates is ready in the same reply.

// metadataPatience bounds the wait for the metadata's leader. Clients need this node's own
// answer most when there is none.
const metadataPatience = 3 * time.Second

func metadata(c *call, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	ctx, cancel := context.WithTimeout(c.ctx, metadataPatience)
	defer cancel()
	brief, cancelBrief := context.WithTimeout(ctx, electionPatience)
	defer cancelBrief()
	endpoints := c.conn.endpoints()
	for _, e := range endpoints {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(e.node), Host: e.host, Port: e.port, Rack: e.rack})
	}
	resp.ClusterID, resp.ControllerID = new(c.broker.ClusterID()), c.controller(endpoints)
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = c.clusterRights()
	}
	describe := func(t *meta.Topic) {
		awaitElections(brief, c.broker, t)
		out := describeTopic(c, t, endpoints)
		if req.IncludeTopicAuthorizedOperations {
			out.AuthorizedOperations = c.allowed(acl.Topic(t.Name), topicOperations)
		}
		resp.Topics = append(resp.Topics, out)
	}

	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		_, _ = c.broker.FreshView(ctx) // Without a leader, what this node knows will do.
		for _, t := range c.broker.View().SortedTopics() {
			if c.broker.Authorize(ctx, acl.Describe, acl.Topic(t.Name)) == nil {
				describe(t)
			}
		}
		return
	}
	create := req.AllowAutoTopicCreation || req.Version < 4
	for _, asked := range distinct(req.Topics, func(t kmsg.MetadataRequestTopic) topicRef { return refOf(t.Topic, t.TopicID) }) {
		ref := refOf(asked.Topic, asked.TopicID)
		t, err := ref.find(ctx, c.broker, create)
		if err == nil {
			describe(t)
			continue
		}
		if fault.Retriable(err) {
			err = fault.NoLeader
		}
		out := kmsg.NewMetadataResponseTopic()
		out.ErrorCode, out.TopicID = errorCode(err), ref.id
		if !ref.byID() || req.Version < 12 { // Only v12 and later may leave the name null.
			out.Topic = &ref.name
		}
		resp.Topics = append(resp.Topics, out)
	}
}

// topicRef names a topic by its ID, or by its name if the ID is zero.
type topicRef struct {
	name string
	id   meta.UUID
}

func refOf(name *string, id meta.UUID) topicRef {
	if id != (meta.UUID{}) {
		return topicRef{id: id}
	}
	return topicRef{name: orEmpty(name)}
}

func (r topicRef) byID() bool { return r.id != meta.UUID{} }

// find returns the topic to a caller who may describe it.
func (r topicRef) find(ctx context.Context, b *broker.Broker, create bool) (*meta.Topic, error) {
	if !r.byID() {
		// Tools ask after Kafka's internal topics, which must not bring empty ones into being.
		if create && r.name != "__consumer_offsets" && r.name != "__transaction_state" {
			return b.TopicOrCreate(ctx, r.name)
		}
		return b.Topic(ctx, r.name)
	}
	t, err := b.View().TopicByID(r.id)
	if err != nil {
		var v *meta.View
		if v, err = b.FreshView(ctx); err == nil {
			t, err = v.TopicByID(r.id)
		}
	}
	if err != nil {
		return nil, err
	}
	if b.Authorize(ctx, acl.Describe, acl.Topic(t.Name)) != nil {
		return nil, fault.New(fault.TopicDenied, "the topic with the ID %s may not be described", r.id) // Its name stays unsaid.
	}
	return t, nil
}

func describeTopic(c *call, t *meta.Topic, endpoints []endpoint) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	out.Topic, out.TopicID = &t.Name, t.ID
	out.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	view := c.broker.View()
	for i := range out.Partitions {
		out.Partitions[i] = describePartition(c, view, t, int32(i), endpoints)
	}
	return out
}

func describePartition(c *call, view *meta.View, t *meta.Topic, index int32, endpoints []endpoint) (p kmsg.MetadataResponseTopicPartition) {
	id := t.Partitions[index]
	led := c.broker.Leader(id)
	readable := readableReplicas(view, led)
	p.Partition, p.Leader, p.LeaderEpoch, p.ISR = index, int32(led.Node), int32(led.Term), convertIDs[int32](readable)
	if _, reachable := findEndpoint(endpoints, led.Node); !reachable {
		p.Leader, p.ErrorCode = -1, fault.NoLeader.Kafka()
	}
	if placement := view.Shards.Get(id); placement != nil {
		p.Replicas = convertIDs[int32](merged(placement.Target, placement.Replicas, readable))
	}
	for _, node := range p.Replicas {
		if _, reachable := findEndpoint(endpoints, shard.NodeID(node)); !reachable {
			p.OfflineReplicas = append(p.OfflineReplicas, node)
		}
	}
	return p
}

// readableReplicas returns the replicas that keep up, and that a client may be sent to. Java's
// goes only to a node that Metadata lists, so a read-only node with a rack counts as one.
func readableReplicas(view *meta.View, led shard.Leadership) []shard.NodeID {
	readable := slices.Clip(led.InSync)
	for _, id := range led.Following {
		if n := view.Nodes[id]; n != nil && n.ReadOnly && n.Rack != "" {
			readable = append(readable, id)
		}
	}
	return readable
}

// merged returns each node of the lists once, in the order first met.
func merged(lists ...[]shard.NodeID) (all []shard.NodeID) {
	for _, list := range lists {
		for _, node := range list {
			if !slices.Contains(all, node) {
				all = append(all, node)
			}
		}
	}
	return all
}
