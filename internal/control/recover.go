package control

import (
	"slices"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/cluster"
	"github.com/oncelog/oncelog/internal/datadir"
	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// Recover runs cluster.Recover on a stopped member's directory, and also returns its node.
func Recover(dir string, lost []shard.NodeID, dryRun bool) (node shard.NodeID, shards []cluster.Recovered, err error) {
	err = broker.Offline(broker.Config{Dir: dir}, func(cfg shard.Config, id datadir.Identity) (err error) {
		if node = cfg.NodeID; !id.Member {
			return fault.New(fault.InvalidRequest, "%s is a single node's directory, which needs no majority", dir)
		}
		if slices.Contains(lost, node) {
			return fault.New(fault.InvalidRequest, "%s belongs to node %d, which --lost names; run this on the survivors", dir, node)
		}
		shards, err = cluster.Recover(cluster.Config{Config: cfg, ClusterID: id.ClusterID}, lost, dryRun)
		return err
	})
	return node, shards, err
}
