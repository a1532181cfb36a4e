package membership

import (
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// Progress implements node.Cluster.
func (m *Member) Progress(id shard.ID) (*engine.Progress, error) { return m.raft.Progress(id) }
