package membership

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// Identify implements node.Cluster. All that can refuse the flags comes before the
// directory is marked as a member's, which cannot be undone.
func (m *Member) Identify(stored datadir.Identity, found bool) (id datadir.Identity, err error) {
	if err := m.checkFlags(stored, found); err != nil {
		return id, err
	}
	if m.listener, m.self.Peer, err = m.cfg.Listen(); err != nil {
		return id, err
	}
	node := cmp.Or(m.cfg.NodeID, shard.NodeID(stored.NodeID), 1)
	id = datadir.Identity{ClusterID: stored.ClusterID, NodeID: int32(node), Member: true}
	switch {
	case m.cfg.Founders[node] != "":
		// A directory that holds nothing yet is free to follow a list that has been corrected.
		derived := foundersID(m.cfg.Founders)
		if m.founding = !found || stored.ClusterID == derived || m.holdsNothing(); m.founding {
			id.ClusterID = derived
		}
	case found:
	case m.cfg.Join != "" || len(m.cfg.Founders) > 0:
		id.ClusterID, err = m.introduce(node)
	default:
		id.ClusterID, m.founding = datadir.NewClusterID(), true
		m.cfg.Founders = map[shard.NodeID]string{node: m.self.Peer}
	}
	return id, err
}

func (m *Member) checkFlags(stored datadir.Identity, found bool) error {
	c := &m.cfg
	refuse := func(format string, args ...any) error { return fault.New(fault.InvalidRequest, format, args...) }
	joins := c.Join != "" || len(c.Founders) > 0 && c.Founders[cmp.Or(c.NodeID, shard.NodeID(stored.NodeID))] == ""
	switch {
	case c.NodeID < 0:
		return refuse("--node-id is %d, and nodes are numbered from 1", c.NodeID)
	case c.Join != "" && len(c.Founders) > 0:
		return refuse("give --cluster to make a new cluster or --join to enter one, not both")
	case found && c.NodeID != 0 && int32(c.NodeID) != stored.NodeID:
		return refuse("%s belongs to node %d, and --node-id is %d", c.Dir, stored.NodeID, c.NodeID)
	case found && !stored.Member && (joins || len(c.Founders) > 1):
		return refuse("%s holds a single node's data, which cannot be merged into another cluster. To grow it, "+
			"start it with only --peer, and start the others on empty directories with --join", c.Dir)
	case !found && c.NodeID == 0 && (joins || len(c.Founders) > 0):
		return refuse("a new member needs --node-id")
	case c.ReadOnly && !joins && !stored.Member:
		return refuse("a --read-only node never votes, so it cannot start a cluster; give it --join")
	case len(c.Founders) > meta.NodesMax:
		return refuse("--cluster lists %d nodes, over the limit of %d", len(c.Founders), meta.NodesMax)
	}
	return nil
}

// foundersID is the cluster ID that every founder arrives at without asking the others.
func foundersID(founders map[shard.NodeID]string) string {
	h := sha256.New()
	for _, id := range slices.Sorted(maps.Keys(founders)) {
		_, _ = fmt.Fprintf(h, "%d=%s,", id, founders[id])
	}
	id := meta.UUID(h.Sum(nil))
	id[0] &= 0x7f // Kafka's tools would take a leading dash for a flag.
	return id.String()
}

func (m *Member) holdsNothing() bool {
	report, err := journal.Inspect(m.cfg.FS, m.cfg.Dir, nil)
	return err == nil && len(report.Checkpoints) == 0
}
