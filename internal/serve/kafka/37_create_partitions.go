package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/shard"
)

// CreatePartitions v0-3. A topic that deduplicates refuses it.

func createPartitions(c *call, req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	name := func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	repeated := repeats(req.Topics, name)
	for _, t := range distinct(req.Topics, name) {
		var assignment [][]shard.NodeID
		for _, a := range t.Assignment {
			assignment = append(assignment, convertIDs[shard.NodeID](a.Replicas))
		}
		err := namedTwice(t.Topic)
		if !repeated[t.Topic] {
			_, err = c.broker.AddPartitions(c.ctx, t.Topic, t.Count, assignment, req.ValidateOnly)
		}
		err = asUnknownTopic(err)
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: adminCode(err), ErrorMessage: errorMessage(err)})
	}
}
