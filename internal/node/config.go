package node

import (
	"context"
	"log/slog"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// Config is what a Node is opened with. Only Dir is required.
type Config struct {
	Dir      string
	FS       vfs.FS           // the default is vfs.OS()
	Settings *settings.Broker // the default is settings.DefaultBroker()
	Log      *slog.Logger     // the default discards
	Clock    shard.Clock      // the default is the system's

	// SyncNever acknowledges a write before it is synced.
	SyncNever bool
	// MaxDiskBytes bounds the data directory. Zero is no bound.
	MaxDiskBytes int64
	// Auth checks each principal's rights. Without it everyone may do everything.
	Auth bool
	// AuthOff lets clients in with no login, even if the metadata requires one.
	AuthOff bool
	// Joining says that the cluster was there before this node, and may require logins already.
	Joining bool

	// Cluster makes this node a member of a cluster. Nil is a single node.
	Cluster Cluster
	// Tune, if set, adjusts the driver's configuration, for tests.
	Tune func(*engine.Config)
}

// Cluster is what replication adds to a Node.
type Cluster interface {
	// Identify returns the identity to run under, given the directory's if it has one.
	Identify(stored datadir.Identity, found bool) (datadir.Identity, error)
	// Open returns the Raft driver. It does not wait for other nodes.
	Open(cfg engine.Config, id datadir.Identity) (engine.Driver, error)
	// Host starts and removes this node's replicas to match a View.
	Host(ctx context.Context, v *meta.View) error
	// HostChanged is Host for a View in which only some shards have changed since the last call.
	HostChanged(ctx context.Context, v *meta.View, ids []shard.ID) error
	// Alive reports whether another node has been heard from lately.
	Alive(id shard.NodeID) bool
	// Transfer starts to hand a shard that this node leads to another voter.
	Transfer(id shard.ID, to shard.NodeID) error
	// Progress describes the replicas of a shard that this node leads.
	Progress(id shard.ID) (*engine.Progress, error)
	// SetRoom says how many more bytes this node may store, and whether it refuses appends.
	SetRoom(bytes int64, full bool)
	// FullNodes returns the live nodes that are full. It is cheap enough for every append.
	FullNodes() []shard.NodeID
}
