package brokertest

import (
	"context"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Config is what a node is opened with.
type Config = node.Config

// Broker has the methods of a broker and of its node. Close closes the node.
type Broker struct {
	*broker.Broker
	*node.Node
}

// Open opens a node, and starts its broker.
func Open(cfg Config) (*Broker, error) {
	n, err := node.Open(cfg)
	if err != nil {
		return nil, err
	}
	return &Broker{broker.New(n), n}, nil
}

// The node has methods of these four names too, which check no rights and would hide the broker's.

// Backup is the broker's.
func (b *Broker) Backup(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error {
	return b.Broker.Backup(ctx, base, send)
}

// DescribeIDSet is the broker's.
func (b *Broker) DescribeIDSet(ctx context.Context, s *meta.IDSet) ([]idset.Stats, error) {
	return b.Broker.DescribeIDSet(ctx, s)
}

// ElectPreferred is the broker's.
func (b *Broker) ElectPreferred(ctx context.Context, p broker.Partition) error {
	return b.Broker.ElectPreferred(ctx, p)
}

// RotateKey is the broker's.
func (b *Broker) RotateKey(ctx context.Context) ([]idstore.Generation, error) {
	return b.Broker.RotateKey(ctx)
}
