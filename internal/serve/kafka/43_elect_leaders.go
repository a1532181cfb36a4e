package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// ElectLeaders v0-2. A preferred election hands each partition to its first replica. An
// unclean one is never held, since it would lose acknowledged writes.

const (
	electPreferred = 0
	electUnclean   = 1

	// electionsMax is how many of a request's elections run at once.
	electionsMax = 64
)

func electLeaders(c *call, req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) {
	refusal := c.broker.Authorize(c.ctx, acl.Alter, acl.Cluster)
	if refusal == nil && req.ElectionType != electPreferred && req.ElectionType != electUnclean {
		refusal = fault.New(fault.InvalidRequest, "%d is not a type of election", req.ElectionType)
	}
	resp.ErrorCode = errorCode(refusal)
	all := req.Topics == nil
	if all && refusal == nil {
		for _, t := range c.broker.View().SortedTopics() {
			req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: t.Name, Partitions: indexesOf(t)})
		}
	}

	var elections errgroup.Group
	elections.SetLimit(electionsMax)
	for _, t := range req.Topics {
		results := make([]kmsg.ElectLeadersResponseTopicPartition, len(t.Partitions))
		for i, index := range t.Partitions {
			elections.Go(func() error {
				err := refusal
				if err == nil {
					err = elect(c, req.ElectionType, t.Topic, index)
				}
				results[i] = kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
				return nil
			})
		}
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: results})
	}
	_ = elections.Wait() // Each has put its error in its result.

	for i := range resp.Topics {
		if t := &resp.Topics[i]; all { // As in Kafka, only what was asked for by name is reported as needless.
			t.Partitions = slices.DeleteFunc(t.Partitions, func(p kmsg.ElectLeadersResponseTopicPartition) bool {
				return p.ErrorCode == fault.ElectionNotNeeded.Kafka()
			})
		}
	}
}

func elect(c *call, kind int8, topic string, index int32) error {
	p, err := c.clusterPartition(topic, index)
	switch {
	case err != nil:
		return err
	case kind == electPreferred:
		return c.broker.ElectPreferred(c.ctx, p)
	case c.broker.Leader(p.Shard).Node != 0:
		return fault.New(fault.ElectionNotNeeded, "%s has a leader", p)
	}
	return fault.New(fault.NoEligibleLeader, "%s needs a majority of its replicas; if they are lost for good, see `oncelog cluster recover`", p)
}

// clusterPartition finds a partition for a caller whose right on the cluster has been
// checked, and who needs none on the topic.
func (c *call) clusterPartition(topic string, index int32) (broker.Partition, error) {
	p, err := c.broker.Partition(acl.Trusted(c.ctx), topic, index)
	return p, asUnknownTopic(err)
}

func indexesOf(t *meta.Topic) []int32 {
	indexes := make([]int32, len(t.Partitions))
	for i := range indexes {
		indexes[i] = int32(i)
	}
	return indexes
}
