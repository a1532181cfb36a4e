package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sync/semaphore"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/single"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Open locks a data directory, creating it if need be, and recovers its shards. A single
// node is ready on return. A cluster's member is ready once Ready says so.
func Open(cfg Config) (*Node, error) {
	n, err := unopened(cfg)
	if err != nil {
		return nil, err
	}
	if err := n.open(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func unopened(cfg Config) (*Node, error) {
	if cfg.Dir == "" {
		return nil, fault.New(fault.InvalidRequest, "no data directory was given")
	}
	if cfg.FS == nil {
		cfg.FS = vfs.OS()
	}
	if cfg.Settings == nil {
		cfg.Settings = new(settings.DefaultBroker())
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	if cfg.Clock == nil {
		cfg.Clock = shard.SystemClock()
	}
	n := &Node{cfg: cfg, log: cfg.Log, meta: meta.NewPublished(), opened: make(chan struct{})}
	n.reconciling, n.producerIDs.turn = semaphore.NewWeighted(1), semaphore.NewWeighted(1)
	n.life, n.stop = context.WithCancelCause(context.Background())
	n.cfg.FS = vfs.Patient(cfg.FS, n.shedFiles)
	n.router = patientRouter{n}
	return n, nil
}

func (n *Node) lock() error {
	lock, err := datadir.Lock(n.cfg.FS, n.cfg.Dir)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, lock.Close)
	return n.guardDisk()
}

func (n *Node) open() error {
	if err := n.lock(); err != nil {
		return err
	}
	if err := n.identify(); err != nil {
		return err
	}
	if err := n.checkJournalExists(); err != nil {
		return n.adviseOnOpen(err)
	}
	if err := n.openDriver(); err != nil {
		return fmt.Errorf("open %s: %w", n.cfg.Dir, n.adviseOnOpen(err))
	}
	if !n.Clustered() {
		if err := n.bootstrapAlone(); err != nil {
			return err
		}
	}
	n.workers.Go(n.followMetadata)
	n.startClock()
	n.startWork()
	return nil
}

func (n *Node) identify() error {
	stored, found, err := datadir.Read(n.cfg.FS, n.cfg.Dir)
	switch {
	case err != nil:
		return err
	case n.Clustered():
		if n.identity, err = n.cfg.Cluster.Identify(stored, found); err != nil {
			return err
		}
	case stored.Member:
		return fault.New(fault.PolicyViolation, "%s belongs to node %d of a cluster, and opening it alone could expose writes that "+
			"were never acknowledged; start it as a server with --peer", n.cfg.Dir, stored.NodeID)
	case found:
		n.identity = stored
	default:
		n.identity = datadir.Identity{ClusterID: datadir.NewClusterID(), NodeID: 1}
	}
	if n.identity.Format = stored.Format; found && n.identity == stored {
		return nil
	}
	return datadir.Write(n.cfg.FS, n.cfg.Dir, n.identity)
}

func (n *Node) driverConfig() engine.Config {
	n.clock = n.newClock()
	factories := n.assemble()
	cfg := engine.Config{
		FS: n.cfg.FS, Dir: n.cfg.Dir, NodeID: n.NodeID(), SyncNever: n.cfg.SyncNever, Log: n.log, Timekeeper: n.clock,
		JournalBytesMax: n.cfg.Settings.JournalBytesMax, RulesInForce: n.identity.Format, RecordRules: n.recordRules,
		Factory: func(env shard.Env) (shard.Machine, error) {
			if factory := factories[env.Spec.Kind]; factory != nil {
				return factory(env)
			}
			return nil, fault.New(fault.NewerFormat, "shard %d is of kind %d, which this release does not know", env.Spec.ID, env.Spec.Kind)
		},
	}
	if n.cfg.Tune != nil {
		n.cfg.Tune(&cfg)
	}
	return cfg
}

func (n *Node) openDriver() error {
	cfg := n.driverConfig()
	var driver engine.Driver
	var err error
	if n.Clustered() {
		driver, err = n.cfg.Cluster.Open(cfg, n.identity)
	} else {
		driver, err = single.Open(cfg)
	}
	if err != nil {
		return err
	}
	n.driver = driver
	close(n.opened)
	return nil
}

// awaitDriver is for work that a shard starts as it begins to lead, which may be before
// the driver's Open has returned.
func (n *Node) awaitDriver(ctx context.Context) error {
	select {
	case <-n.opened:
		return nil
	default:
	}
	select {
	case <-n.opened:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (n *Node) bootstrapAlone() error {
	if err := n.driver.Start(n.life, meta.Spec); err != nil {
		return err
	}
	if err := n.Bootstrap(n.life, []meta.Node{{ID: n.NodeID()}}, n.router.Rules()); err != nil {
		return err
	}
	if err := n.PublishDefaults(n.life); err != nil {
		return err
	}
	// A full disk must not keep the node from starting, since only then can a topic be deleted.
	if err := n.reconcile(n.life); err != nil && fault.CodeOf(err) != fault.DiskFull {
		return err
	}
	return nil
}

// Bootstrap gives a cluster that has no metadata yet its first nodes, which all have the given version of the rules.
func (n *Node) Bootstrap(ctx context.Context, nodes []meta.Node, rules uint16) error {
	old := n.View()
	if old.Ready() {
		return nil
	}
	_, err := command(ctx, n, meta.Bootstrap, &meta.BootstrapRequest{
		Nodes: nodes, Key: idstore.NewKey(1), Defaults: n.ownDefaults(rules),
	})
	n.LogDefaults(old, n.View(), "this node's settings")
	return err
}
