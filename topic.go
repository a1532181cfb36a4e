package oncelog

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Topic is a named set of logs. Once the topic is deleted its calls fail with
// [ErrTopicNotFound], even if another is made with the same name.
type Topic struct {
	b    *broker.Broker
	name string
	id   meta.UUID
}

func (s *Store) topic(t *meta.Topic, err error) (*Topic, error) {
	if err != nil {
		return nil, err
	}
	return &Topic{b: s.b, name: t.Name, id: t.ID}, nil
}

// CreateTopic creates a topic durably, or fails with [ErrTopicExists]. A name is 1 to 249
// ASCII letters, digits, dots, underscores and dashes.
func (s *Store) CreateTopic(ctx context.Context, name string, opts TopicOptions) (*Topic, error) {
	t, _, err := s.b.CreateTopic(ctx, broker.NewTopic{
		Name: name, Settings: opts.AllSettings(),
		Partitions: cmp.Or(opts.Partitions, broker.Default), Replicas: cmp.Or(opts.Replicas, broker.Default),
	})
	return s.topic(t, err)
}

// EnsureTopic is CreateTopic for a topic that may exist. It then gives the topic each
// setting in opts and leaves its others alone. It fails if opts names another number of
// partitions, since changing that moves keys.
func (s *Store) EnsureTopic(ctx context.Context, name string, opts TopicOptions) (*Topic, error) {
	t, err := s.b.Topic(ctx, name)
	if errors.Is(err, ErrTopicNotFound) {
		created, failure := s.CreateTopic(ctx, name, opts)
		if !errors.Is(failure, ErrTopicExists) {
			return created, failure
		}
		t, err = s.b.Topic(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if have := int32(len(t.Partitions)); opts.Partitions != 0 && opts.Partitions != have {
		return nil, fault.New(fault.TopicExists, "topic %q exists with %d partitions, not %d", name, have, opts.Partitions)
	}
	wanted, err := settings.CanonicalTopic(opts.AllSettings())
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(wanted, func(name, value string) bool {
		have, ok := t.Overrides[name]
		return ok && have == value
	})
	if len(wanted) > 0 {
		t, err = s.b.AlterTopic(ctx, name, broker.Alteration{Changes: meta.Changes(wanted)})
	}
	return s.topic(t, err)
}

// Topic returns the topic of a name, or [ErrTopicNotFound].
func (s *Store) Topic(ctx context.Context, name string) (*Topic, error) {
	return s.topic(s.b.Topic(ctx, name))
}

// Topics returns every topic, in order of name.
func (s *Store) Topics(ctx context.Context) ([]*Topic, error) {
	all, err := s.b.Topics(ctx)
	topics := make([]*Topic, len(all))
	for i, t := range all {
		topics[i], _ = s.topic(t, nil)
	}
	return topics, err
}

// DeleteTopic deletes a topic with its records, remembered IDs and cursors.
func (s *Store) DeleteTopic(ctx context.Context, name string) error {
	t, err := s.b.Topic(ctx, name)
	if err != nil {
		return err
	}
	return s.b.DeleteTopic(ctx, t)
}

// current returns the topic as it is now.
func (t *Topic) current() (*meta.Topic, error) {
	if now := t.b.View().Topics[t.name]; now != nil && now.ID == t.id {
		return now, nil
	}
	return nil, fault.New(fault.UnknownTopic, "topic %q has been deleted", t.name)
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// Partitions returns how many partitions the topic has, or 0 once it is deleted.
func (t *Topic) Partitions() int32 {
	now, err := t.current()
	if err != nil {
		return 0
	}
	return int32(len(now.Partitions))
}

// Partition returns one of the topic's logs, numbered from 0. If there is no such
// partition, the log's calls fail with [ErrTopicNotFound].
func (t *Topic) Partition(index int32) Log { return &localLog{topic: t, index: index} }

// Append stores each record in the partition that Kafka's Java producer gives its key, or
// else its ID, and returns once all are durable. Records with neither go together to one
// partition. If any record is invalid, none is stored. Other failures can leave some
// partitions' records stored, and say so; [Store.Transact] stores all or none.
func (t *Topic) Append(ctx context.Context, records ...Record) ([]Result, error) {
	now, err := t.current()
	if err != nil {
		return nil, err
	}
	results, err := t.b.AppendRouted(ctx, now, record.Convert[record.Record](records), false)
	return record.ConvertResults[Result](results), err
}

// Read is [Log.Read] for all the topic's partitions. Each partition's records keep their
// order, and those that exist when it starts are interleaved by time.
func (t *Topic) Read(ctx context.Context, opts ...ReadOption) iter.Seq2[Record, error] {
	return t.read(ctx, nil, opts)
}

// Settings returns every setting of the topic with the value that is in effect.
func (t *Topic) Settings(ctx context.Context) (map[string]string, error) {
	if _, err := t.current(); err != nil {
		return nil, err
	}
	all, err := t.b.TopicSettings(ctx, t.name)
	if err != nil {
		return nil, err
	}
	values := make(map[string]string, len(all))
	for _, s := range all {
		values[s.Name] = s.Value
	}
	return values, nil
}

// Alter changes settings, all or none, and returns once they are in effect.
func (t *Topic) Alter(ctx context.Context, values map[string]string) error {
	if _, err := t.current(); err != nil {
		return err
	}
	_, err := t.b.AlterTopic(ctx, t.name, broker.Alteration{Changes: meta.Changes(values)})
	return err
}

// AddPartitions raises the number of partitions to total. A deduplicating topic refuses.
func (t *Topic) AddPartitions(ctx context.Context, total int32) error {
	if _, err := t.current(); err != nil {
		return err
	}
	_, err := t.b.AddPartitions(ctx, t.name, total, nil, false)
	return err
}
