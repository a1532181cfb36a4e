package membership

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// Recover runs cluster.Recover on a stopped member's directory, which is at.Dir on at.FS.
func Recover(at node.Config, loss cluster.Loss, dryRun bool) (inv *cluster.Inventory, err error) {
	if len(loss.Lost) == 0 {
		return nil, fault.New(fault.InvalidRequest, "--lost must name the nodes that are lost for good")
	}
	if i := slices.IndexFunc(loss.Survivors, func(id shard.NodeID) bool { return slices.Contains(loss.Lost, id) }); i >= 0 {
		return nil, fault.New(fault.InvalidRequest, "node %d is in both --lost and --survivors", loss.Survivors[i])
	}
	err = node.Offline(at, func(cfg engine.Config, id datadir.Identity, view func() *meta.View) (err error) {
		if !id.Member {
			return fault.New(fault.InvalidRequest, "%s is a single node's directory, which needs no majority", at.Dir)
		}
		if slices.Contains(loss.Lost, cfg.NodeID) {
			return fault.New(fault.InvalidRequest, "%s belongs to node %d, which --lost names; run this on the survivors", at.Dir, cfg.NodeID)
		}
		members := func() map[shard.NodeID]cluster.KnownNode {
			nodes := map[shard.NodeID]cluster.KnownNode{}
			for id, n := range view().Nodes {
				nodes[id] = cluster.KnownNode{Address: n.Peer, Disk: n.Disk}
			}
			return nodes
		}
		inv, err = cluster.Recover(cluster.Config{Config: cfg, ClusterID: id.ClusterID}, loss, members, dryRun)
		return err
	})
	return inv, err
}

// CancelRecovery runs cluster.CancelRecovery on a stopped member's directory.
func CancelRecovery(at node.Config) (pending bool, err error) {
	err = node.Offline(at, func(cfg engine.Config, _ datadir.Identity, _ func() *meta.View) (err error) {
		pending, err = cluster.CancelRecovery(cfg)
		return err
	})
	return pending, err
}

// recovered implements cluster.Config.Recovered.
func recovered(kept shard.Machine, outcome cluster.Outcome) error {
	switch m := kept.(type) {
	case *txn.Coordinator:
		m.RetireProducers()
	case *partition.Partition:
		m.Recovered()
	}
	return meta.Recover(kept, meta.Recovery(outcome))
}

// spared implements cluster.Config.Spared.
func spared(m shard.Machine) {
	if p, ok := m.(*partition.Partition); ok {
		p.ExpectAudit()
	}
}
