package oncelog

import (
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Topic is a named set of logs. Once the topic is deleted its calls fail with
// [ErrTopicNotFound], even if another is made with the same name.
type Topic struct {
	store   *Store
	backend backend.Topic
}

// CreateTopic creates a topic durably, or fails with [ErrTopicExists]. A name is 1 to 249
// ASCII letters, digits, dots, underscores and dashes.
func (s *Store) CreateTopic(ctx context.Context, name string, opts TopicOptions) (*Topic, error) {
	t, err := s.backend.CreateTopic(ctx, backend.TopicSpec{Name: name, Partitions: opts.Partitions, Replicas: opts.Replicas, Settings: opts.AllSettings()})
	if err != nil {
		return nil, err
	}
	return &Topic{s, t}, nil
}

// EnsureTopic is CreateTopic for a topic that may exist. It then gives the topic each
// setting in opts and leaves its others alone. It fails if opts names another number of
// partitions, since changing that moves keys.
func (s *Store) EnsureTopic(ctx context.Context, name string, opts TopicOptions) (*Topic, error) {
	t, overrides, err := s.backend.Topic(ctx, name)
	if errors.Is(err, ErrTopicNotFound) {
		created, failure := s.CreateTopic(ctx, name, opts)
		if !errors.Is(failure, ErrTopicExists) {
			return created, failure
		}
		t, overrides, err = s.backend.Topic(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if have := t.Partitions(); opts.Partitions != 0 && opts.Partitions != have {
		return nil, fault.New(fault.TopicExists, "topic %q exists with %d partitions, not %d", name, have, opts.Partitions)
	}
	wanted, err := settings.CanonicalTopic(opts.AllSettings())
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(wanted, func(name, value string) bool {
		have, ok := overrides[name]
		return ok && have == value
	})
	if len(wanted) > 0 {
		if err := t.Alter(ctx, wanted); err != nil {
			return nil, err
		}
	}
	return &Topic{s, t}, nil
}

// Topic returns the topic of a name, or [ErrTopicNotFound].
func (s *Store) Topic(ctx context.Context, name string) (*Topic, error) {
	t, _, err := s.backend.Topic(ctx, name)
	if err != nil {
		return nil, err
	}
	return &Topic{s, t}, nil
}

// Topics returns every topic that the caller may see, in order of name.
func (s *Store) Topics(ctx context.Context) ([]*Topic, error) {
	all, err := s.backend.Topics(ctx)
	topics := make([]*Topic, len(all))
	for i, t := range all {
		topics[i] = &Topic{s, t}
	}
	return topics, err
}

// DeleteTopic deletes a topic with its records, remembered IDs and cursors.
func (s *Store) DeleteTopic(ctx context.Context, name string) error {
	t, _, err := s.backend.Topic(ctx, name)
	if err != nil {
		return err
	}
	return t.Delete(ctx)
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.backend.Name() }

// Partitions returns how many partitions the topic has, or 0 once it is deleted. Over the
// network it is the number when the topic was looked up or last appended to.
func (t *Topic) Partitions() int32 { return t.backend.Partitions() }

// Partition returns one of the topic's logs, numbered from 0. If there is no such
// partition, the log's calls fail with [ErrTopicNotFound].
func (t *Topic) Partition(index int32) Log {
	log := t.backend.Log(index)
	return &partitionLog{appender{t, log}, log, index}
}

// Append stores each record in the partition that Kafka's Java producer gives its key, or
// else its ID, and returns once all are durable. Records with neither go together to one
// partition. If any record is invalid, none is stored. Other failures can leave some
// partitions' records stored, and say so; [Store.Transact] stores all or none.
func (t *Topic) Append(ctx context.Context, records ...Record) ([]Result, error) {
	results, err := t.backend.Append(ctx, record.Convert[record.Record](records))
	return record.ConvertResults[Result](results), err
}

// Read is [Log.Read] for all the topic's partitions. Each partition's records keep their
// order, and those that exist when it starts are interleaved by time.
func (t *Topic) Read(ctx context.Context, opts ...ReadOption) iter.Seq2[Record, error] {
	return t.read(ctx, nil, opts)
}

// Settings returns every setting of the topic with the value that is in effect.
func (t *Topic) Settings(ctx context.Context) (map[string]string, error) {
	return t.backend.Settings(ctx)
}

// Alter changes settings, all or none, and returns once they are in effect.
func (t *Topic) Alter(ctx context.Context, values map[string]string) error {
	return t.backend.Alter(ctx, values)
}

// AddPartitions raises the number of partitions to total. Cursors that are in every partition start
// at the beginning of the new ones. A topic with dedup.routing=murmur2 refuses.
func (t *Topic) AddPartitions(ctx context.Context, total int32) error {
	return t.backend.AddPartitions(ctx, total)
}
