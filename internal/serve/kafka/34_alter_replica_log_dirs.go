package kafka

import (
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// AlterReplicaLogDirs v1-2. A node has one directory, so a move to that one is done already,
// and any other is not found.

func alterReplicaLogDirs(c *call, req *kmsg.AlterReplicaLogDirsRequest, resp *kmsg.AlterReplicaLogDirsResponse) {
	var own string
	var local []broker.ReplicaSize
	refusal := c.broker.Authorize(c.ctx, acl.Alter, acl.Cluster)
	if refusal == nil {
		own, local, refusal = c.broker.LogDir(c.ctx)
	}
	if refusal == nil {
		own, refusal = filepath.Abs(own)
	}
	held := make(map[broker.Partition]bool, len(local))
	for _, p := range local {
		held[p.Partition] = true
	}
	view := c.broker.View()
	check := func(dir, topic string, index int32) error {
		t := view.Topics.Get(topic)
		switch {
		case refusal != nil:
			return refusal
		case dir != own:
			return fault.UnknownLogDir
		case t == nil || !c.broker.MayDescribe(c.ctx, acl.Topic(topic)):
			return fault.UnknownTopic
		}
		p, err := broker.PartitionOf(t, index)
		if err == nil && !held[p] {
			return fault.NoReplica
		}
		return err
	}
	for _, dir := range req.Dirs {
		for _, t := range dir.Topics {
			out := kmsg.AlterReplicaLogDirsResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{Partition: index, ErrorCode: errorCode(check(dir.Dir, t.Topic, index))})
			}
			resp.Topics = append(resp.Topics, out)
		}
	}
}
