package node

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/node/timekeeper"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// Node is an open data directory with its shards and their upkeep. Its methods may run concurrently.
type Node struct {
	cfg      Config
	identity datadir.Identity
	log      *slog.Logger
	meta     *meta.Published
	clock    *timekeeper.Timekeeper
	parts

	driver engine.Driver
	// router repeats a message while its shard has no leader, so it is only for
	// messages that are safe to send twice. Others go through driver.
	router shard.Router
	opened chan struct{} // closed once driver is set

	reconciling *semaphore.Weighted
	reconciled  *meta.View // what the shards are known to match, or nil; guarded by reconciling
	producerIDs producerIDs
	refusals    refusals
	advertised  atomic.Pointer[map[string]string]

	mirrorReports atomic.Pointer[func(meta.MirrorRef) MirrorReport] // nil without a server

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
func (n *Node) Close() error {
	n.closing.Do(func() {
		n.stop(errClosed)
		n.workers.Wait()
		if n.claimer != nil {
			n.claimer.Close()
		}
		if n.driver != nil {
			n.closed = n.driver.Close()
		}
		for i := len(n.closers) - 1; i >= 0; i-- {
			n.closed = errors.Join(n.closed, n.closers[i]())
		}
	})
	return n.closed
}

// Done is closed when Close begins.
func (n *Node) Done() <-chan struct{} { return n.life.Done() }

// View returns this node's newest metadata.
func (n *Node) View() *meta.View { return n.meta.View() }

// Settings returns the node's settings, which must not be changed.
func (n *Node) Settings() *settings.Broker { return n.cfg.Settings }

// Driver returns the driver of the node's shards.
func (n *Node) Driver() engine.Driver { return n.driver }

// NodeID returns this node's ID, which is also its Kafka broker ID.
func (n *Node) NodeID() shard.NodeID { return shard.NodeID(n.identity.NodeID) }

// ClusterID returns the ID that all members share.
func (n *Node) ClusterID() string { return n.identity.ClusterID }

// Clustered reports whether this node is a member of a cluster.
func (n *Node) Clustered() bool { return n.cfg.Cluster != nil }

// Dir returns the data directory.
func (n *Node) Dir() string { return n.cfg.Dir }

// Log returns the node's logger.
func (n *Node) Log() *slog.Logger { return n.log }

// NewToken returns a random number that is not zero.
func NewToken() uint64 { return rand.Uint64() | 1 }

// Config returns what the node was opened with, defaults filled in.
func (n *Node) Config() Config { return n.cfg }

// Router returns a router that repeats a message while its shard has no leader.
func (n *Node) Router() shard.Router { return n.router }

// Leader returns who leads a shard, as far as this node knows.
func (n *Node) Leader(id shard.ID) shard.Leadership { return n.driver.Leader(id) }

// Hosts reports whether this node has a replica of a shard.
func (n *Node) Hosts(id shard.ID) bool { return n.driver.Replica(id) != nil }

// Dispatch starts committing what has been proposed to this node's replicas, and does not wait.
func (n *Node) Dispatch() { n.driver.Dispatch() }

// Commit is Dispatch for a caller with nothing else to do, whose goroutine may do the work.
func (n *Node) Commit() { n.driver.Commit() }

// Rules returns the version of the rules that is in force.
func (n *Node) Rules() uint16 { return n.driver.Rules() }

// Process identifies this run of the node to the partitions.
func (n *Node) Process() partition.Process { return n.process }

// Context returns a context that ends when Close begins. It carries no principal.
func (n *Node) Context() context.Context { return n.life }

// Go runs work, which must return once Done is closed. Close waits for it.
func (n *Node) Go(work func()) { n.workers.Go(work) }
