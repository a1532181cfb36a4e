package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Open locks a data directory, creating it if need be, and recovers its shards. A single
// node is ready on return. A cluster's member is ready once Ready says so.
func Open(cfg Config) (*Broker, error) {
	b, err := unopened(cfg)
	if err != nil {
		return nil, err
	}
	if err := b.open(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func unopened(cfg Config) (*Broker, error) {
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
	b := &Broker{cfg: cfg, log: cfg.Log, meta: meta.NewPublished(), opened: make(chan struct{})}
	b.life, b.stop = context.WithCancelCause(context.Background())
	b.cfg.FS = vfs.Patient(cfg.FS, b.shedFiles)
	b.router, b.gate = patientRouter{b}, b.newGate()
	return b, nil
}

func (b *Broker) lock() error {
	lock, err := datadir.Lock(b.cfg.FS, b.cfg.Dir)
	if err != nil {
		return err
	}
	b.closers = append(b.closers, lock.Close)
	return b.guardDisk()
}

func (b *Broker) open() error {
	if err := b.lock(); err != nil {
		return err
	}
	if err := b.identify(); err != nil {
		return err
	}
	if err := b.checkJournalExists(); err != nil {
		return b.adviseOnOpen(err)
	}
	if err := b.openDriver(); err != nil {
		return fmt.Errorf("open %s: %w", b.cfg.Dir, b.adviseOnOpen(err))
	}
	if !b.Clustered() {
		if err := b.bootstrapAlone(); err != nil {
			return err
		}
	}
	b.workers.Go(b.followMetadata)
	b.startClock()
	b.startWork()
	return nil
}

func (b *Broker) identify() error {
	stored, found, err := datadir.Read(b.cfg.FS, b.cfg.Dir)
	switch {
	case err != nil:
		return err
	case b.Clustered():
		if b.identity, err = b.cfg.Cluster.Identify(stored, found); err != nil {
			return err
		}
	case stored.Member:
		return fault.New(fault.PolicyViolation, "%s belongs to node %d of a cluster, and opening it alone could expose writes that "+
			"were never acknowledged; start it as a server with --peer", b.cfg.Dir, stored.NodeID)
	case found:
		b.identity = stored
	default:
		b.identity = datadir.Identity{ClusterID: datadir.NewClusterID(), NodeID: 1}
	}
	if b.identity.Format = stored.Format; found && b.identity == stored {
		return nil
	}
	return datadir.Write(b.cfg.FS, b.cfg.Dir, b.identity)
}

func (b *Broker) driverConfig() engine.Config {
	b.clock = b.newClock()
	factories := b.assemble()
	cfg := engine.Config{
		FS: b.cfg.FS, Dir: b.cfg.Dir, NodeID: b.NodeID(), SyncNever: b.cfg.SyncNever, Log: b.log, Clock: b.clock,
		JournalBytesMax: b.cfg.Settings.JournalBytesMax, RulesInForce: b.identity.Format, RecordRules: b.recordRules,
		Factory: func(env shard.Env) (shard.Machine, error) {
			if factory := factories[env.Spec.Kind]; factory != nil {
				return factory(env)
			}
			return nil, fault.New(fault.NewerFormat, "shard %d is of kind %d, which this release does not know", env.Spec.ID, env.Spec.Kind)
		},
	}
	if b.cfg.Tune != nil {
		b.cfg.Tune(&cfg)
	}
	return cfg
}

func (b *Broker) openDriver() error {
	cfg := b.driverConfig()
	var driver shard.Driver
	var err error
	if b.Clustered() {
		driver, err = b.cfg.Cluster.Open(cfg, b.identity)
	} else {
		driver, err = engine.Open(cfg)
	}
	if err != nil {
		return err
	}
	b.driver = driver
	close(b.opened)
	return nil
}

// awaitDriver is for work that a shard starts as it begins to lead, which may be before
// the driver's Open has returned.
func (b *Broker) awaitDriver(ctx context.Context) error {
	select {
	case <-b.opened:
		return nil
	default:
	}
	select {
	case <-b.opened:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (b *Broker) bootstrapAlone() error {
	if err := b.driver.Start(b.life, meta.Spec); err != nil {
		return err
	}
	if err := b.Bootstrap(b.life, []meta.Node{{ID: b.NodeID()}}, b.router.Rules()); err != nil {
		return err
	}
	if err := b.PublishDefaults(b.life); err != nil {
		return err
	}
	// A full disk must not keep the node from starting, since only then can a topic be deleted.
	if err := b.reconcile(b.life); err != nil && fault.CodeOf(err) != fault.DiskFull {
		return err
	}
	return nil
}

// Bootstrap gives a cluster that has no metadata yet its first nodes, which all have the given version of the rules.
func (b *Broker) Bootstrap(ctx context.Context, nodes []meta.Node, rules uint16) error {
	old := b.View()
	if old.Ready() {
		return nil
	}
	_, err := command(ctx, b, meta.Bootstrap, &meta.BootstrapRequest{
		Nodes: nodes, Key: idstore.NewKey(1), Defaults: b.ownDefaults(rules),
	})
	b.logDefaults(old, b.View(), "this node's settings")
	return err
}
