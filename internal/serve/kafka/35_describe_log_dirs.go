package kafka

import (
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
)

// DescribeLogDirs v1-5. A node has one directory.

func describeLogDirs(c *call, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) {
	path, local, err := c.broker.LogDir(c.ctx)
	if err != nil {
		resp.ErrorCode = errorCode(err)
		return
	}
	dir := kmsg.DescribeLogDirsResponseDir{Dir: path, TotalBytes: -1, UsableBytes: -1}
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
	for _, p := range local {
		if req.Topics != nil && !wanted[broker.Partition{Topic: p.Topic, Index: p.Index}] {
			continue
		}
		if n := len(dir.Topics); n == 0 || dir.Topics[n-1].Topic != p.Topic {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: p.Topic})
		}
		t := &dir.Topics[len(dir.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Index, Size: p.Bytes})
	}
	resp.Dirs = append(resp.Dirs, dir)
}
