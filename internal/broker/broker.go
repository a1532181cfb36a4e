package broker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node/timekeeper"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// Config is what a Broker is opened with. Only Dir is required.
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

// Cluster is what replication adds to a Broker.
type Cluster interface {
	// Identify returns the identity to run under, given the directory's if it has one.
	Identify(stored datadir.Identity, found bool) (datadir.Identity, error)
	// Open returns the Raft driver. It does not wait for other nodes.
	Open(cfg engine.Config, id datadir.Identity) (shard.Driver, error)
	// Host starts and removes this node's replicas to match a View.
	Host(ctx context.Context, v *meta.View) error
	// Alive reports whether another node has been heard from lately.
	Alive(id shard.NodeID) bool
	// Transfer starts to hand a shard that this node leads to another voter.
	Transfer(id shard.ID, to shard.NodeID) error
	// SetRoom says how many more bytes this node may store, and whether it refuses appends.
	SetRoom(bytes int64, full bool)
	// FullNodes returns the live nodes that are full. It is cheap enough for every append.
	FullNodes() []shard.NodeID
}

// Broker is one node. Its methods may run concurrently.
type Broker struct {
	cfg      Config
	identity datadir.Identity
	log      *slog.Logger
	meta     *meta.Published
	gate     *auth.Gate
	clock    *timekeeper.Timekeeper
	parts

	driver shard.Driver
	// router repeats a message while its shard has no leader, so it is only for
	// messages that are safe to send twice. Others go through driver.
	router shard.Router
	opened chan struct{} // closed once driver is set

	reconciling sync.Mutex
	producerIDs producerIDs
	sessions    sessionPool
	rotation    atomic.Uint32 // spreads records that have no key
	advertised  atomic.Pointer[map[string]string]

	// life ends when Close begins. It carries no principal.
	life    context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	// closers run after the driver has closed, the last first.
	closers []func() error
	closing sync.Once
	closed  error
}

var errClosed = fault.New(fault.Closed, "the store is closed")

// Close stops background work, finishes the writes under way and releases the directory.
func (b *Broker) Close() error {
	b.closing.Do(func() {
		b.stop(errClosed)
		b.workers.Wait()
		if b.claimer != nil {
			b.claimer.Close()
		}
		if b.driver != nil {
			b.closed = b.driver.Close()
		}
		for i := len(b.closers) - 1; i >= 0; i-- {
			b.closed = errors.Join(b.closed, b.closers[i]())
		}
	})
	return b.closed
}

// Done is closed when Close begins.
func (b *Broker) Done() <-chan struct{} { return b.life.Done() }

// View returns this node's newest metadata. It checks no rights.
func (b *Broker) View() *meta.View { return b.meta.View() }

// Settings returns the node's settings, which must not be changed.
func (b *Broker) Settings() *settings.Broker { return b.cfg.Settings }

// Driver returns the driver of the node's shards.
func (b *Broker) Driver() shard.Driver { return b.driver }

// NodeID returns this node's ID, which is also its Kafka broker ID.
func (b *Broker) NodeID() shard.NodeID { return shard.NodeID(b.identity.NodeID) }

// ClusterID returns the ID that all members share.
func (b *Broker) ClusterID() string { return b.identity.ClusterID }

// Clustered reports whether this node is a member of a cluster.
func (b *Broker) Clustered() bool { return b.cfg.Cluster != nil }

// Dir returns the data directory.
func (b *Broker) Dir() string { return b.cfg.Dir }

// Log returns the node's logger.
func (b *Broker) Log() *slog.Logger { return b.log }

// Healthy returns the failure that only a restart can mend, such as a failed sync, or nil.
func (b *Broker) Healthy() error {
	if err := context.Cause(b.life); err != nil {
		return err
	}
	if r := b.driver.Replica(shard.MetaID); r != nil && r.Status().Err != nil {
		return r.Status().Err
	}
	return b.health().Err()
}

// health is what every driver can say of itself.
type health interface {
	Err() error
	Stats() engine.Stats
}

func (b *Broker) health() health { return b.driver.(health) }

// DriverStats describes the journal and the shards.
func (b *Broker) DriverStats() engine.Stats { return b.health().Stats() }

// Ready returns why the node cannot serve, or nil if it can.
func (b *Broker) Ready() error {
	if err := b.Healthy(); err != nil {
		return err
	}
	if !b.View().Ready() || b.driver.Leader(shard.MetaID).Node == 0 {
		return fault.New(fault.NoLeader, "this node is waiting for a majority of the cluster")
	}
	return nil
}

// every runs work at an interval until the broker closes. It logs a failure once, and
// again only when its text changes, so that a lasting fault does not flood the log.
func (b *Broker) every(interval time.Duration, what string, work func(context.Context) error) {
	b.workers.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		report := b.reporter(what)
		for {
			select {
			case <-ticker.C:
				report(work(b.life))
			case <-b.life.Done():
				return
			}
		}
	})
}

func (b *Broker) reporter(what string) func(error) {
	var last string
	return func(err error) {
		switch {
		case err == nil:
			last = ""
		case b.life.Err() != nil || fault.Retriable(err) || err.Error() == last:
		default:
			last = err.Error()
			b.log.Error(what+" failed", "error", err)
		}
	}
}
