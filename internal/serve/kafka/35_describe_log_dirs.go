package kafka

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// DescribeLogDirs v1-5. A node has one directory.

func describeLogDirs(c *call, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) {
	if err := c.broker.Authorize(c.ctx, acl.Describe, acl.Cluster); err != nil {
		resp.ErrorCode = errorCode(err)
		return
	}
	dir := kmsg.DescribeLogDirsResponseDir{Dir: c.broker.Dir(), TotalBytes: -1, UsableBytes: -1}
	if absolute, err := filepath.Abs(dir.Dir); err == nil {
		dir.Dir = absolute
	}
	if space, err := vfs.OS().Space(dir.Dir); err == nil {
		dir.TotalBytes, dir.UsableBytes = space.TotalBytes, space.FreeBytes
	}

	wanted := map[broker.Partition]bool{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			wanted[broker.Partition{Topic: t.Topic, Index: index}] = true
		}
	}
	local := c.broker.LocalPartitions()
	slices.SortStableFunc(local, func(a, b node.LocalPartition) int { return cmp.Compare(a.Topic, b.Topic) })
	for _, p := range local {
		if req.Topics != nil && !wanted[broker.Partition{Topic: p.Topic, Index: p.Index}] || !c.broker.MayDescribe(c.ctx, acl.Topic(p.Topic)) {
			continue
		}
		if n := len(dir.Topics); n == 0 || dir.Topics[n-1].Topic != p.Topic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: p.Topic})
		}
		t := &dir.Topics[len(dir.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Index, Size: p.Machine.Stats().Bytes})
	}
	resp.Dirs = append(resp.Dirs, dir)
}
