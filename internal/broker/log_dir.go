package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// ReplicaSize is how much a partition's replica on this node stores.
type ReplicaSize struct {
	Partition
	Bytes int64
}

// LogDir returns this node's data directory, and its replicas of the topics that the caller
// may describe, in order of topic.
func (b *clusterOps) LogDir(ctx context.Context) (dir string, replicas []ReplicaSize, err error) {
	if err := b.Authorize(ctx, acl.Describe, acl.Cluster); err != nil {
		return "", nil, err
	}
	for _, p := range b.node.LocalPartitions() {
		if b.MayDescribe(ctx, acl.Topic(p.Topic)) {
			replicas = append(replicas, ReplicaSize{p.Partition, p.Machine.Stats().Bytes})
		}
	}
	slices.SortStableFunc(replicas, func(x, y ReplicaSize) int { return cmp.Compare(x.Topic, y.Topic) })
	return b.node.Dir(), replicas, nil
}
