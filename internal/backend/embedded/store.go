package embedded

import (
	"cmp"
	"context"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

type store struct {
	b     *broker.Broker
	owned *node.Node // nil if it is borrowed
}

// Open opens a node, and returns a backend whose Close closes it.
func Open(cfg node.Config) (backend.Store, error) {
	n, err := node.Open(cfg)
	if err != nil {
		return nil, err
	}
	return store{broker.New(n), n}, nil
}

// Borrow returns a backend whose Close leaves b's node open.
func Borrow(b *broker.Broker) backend.Store { return store{b: b} }

func (s store) Close() error {
	if s.owned == nil {
		return nil
	}
	return s.owned.Close()
}

func (s store) Backup(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error {
	return s.b.Backup(ctx, base, send)
}

func (s store) CreateTopic(ctx context.Context, spec backend.TopicSpec) (backend.Topic, error) {
	t, _, err := s.b.CreateTopic(ctx, broker.NewTopic{
		Name: spec.Name, Settings: spec.Settings,
		Partitions: cmp.Or(spec.Partitions, broker.Default), Replicas: cmp.Or(spec.Replicas, broker.Default),
	})
	if err != nil {
		return nil, err
	}
	return newTopic(s.b, t), nil
}

func (s store) Topic(ctx context.Context, name string) (backend.Topic, map[string]string, error) {
	t, err := s.b.Topic(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	return newTopic(s.b, t), t.Overrides, nil
}

func (s store) Topics(ctx context.Context) ([]backend.Topic, error) {
	all, err := s.b.Topics(ctx)
	topics := make([]backend.Topic, len(all))
	for i, t := range all {
		topics[i] = newTopic(s.b, t)
	}
	return topics, err
}

func (s store) DeleteCursor(ctx context.Context, name string) error {
	return s.b.DeleteGroup(ctx, name)
}

func (s store) EnsureIDSet(ctx context.Context, name string, opts backend.IDSetOptions) error {
	_, err := s.b.EnsureIDSet(ctx, name, broker.IDSetOptions(opts))
	return err
}

func (s store) DeleteIDSet(ctx context.Context, name string) error {
	set, err := s.b.IDSet(ctx, name)
	if err != nil {
		return err
	}
	return s.b.DeleteIDSet(ctx, set)
}

func (s store) CallIDs(ctx context.Context, set string, call *idset.Call) (*idset.Reply, error) {
	return s.b.CallIDs(ctx, set, call)
}
