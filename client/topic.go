package client

import (
	"context"
	"errors"
	"iter"
	"maps"
	"sync/atomic"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// Topic is [oncelog.Topic] on a server. Once the topic is deleted its calls fail with
// [oncelog.ErrTopicNotFound], even if another is made with the same name.
type Topic struct {
	client     *Client
	name, id   string
	partitions atomic.Int32
}

func (c *Client) topic(m *oncelogv1.Topic, err error) (*Topic, error) {
	if err != nil {
		return nil, err
	}
	t := &Topic{client: c, name: m.GetName(), id: m.GetId()}
	t.partitions.Store(m.GetPartitions())
	return t, nil
}

// change retries a call that fails with alreadyDone once it has taken effect. It returns a nil
// response if a retry meets that, since the attempt whose answer was lost is the likely cause.
func change[Req, Res any](ctx context.Context, c *Client, method func(context.Context, *Req) (*Res, error), req *Req, alreadyDone error) (res *Res, err error) {
	inDoubt := false
	err = c.conn.Retry(ctx, func() (err error) {
		if res, err = method(ctx, req); inDoubt && errors.Is(err, alreadyDone) {
			return nil
		}
		inDoubt = true
		return err
	})
	return res, err
}

// CreateTopic creates a topic durably, or fails with [oncelog.ErrTopicExists].
func (c *Client) CreateTopic(ctx context.Context, name string, opts oncelog.TopicOptions) (*Topic, error) {
	req := &oncelogv1.CreateTopicRequest{Name: protoconv.Text(name), Partitions: opts.Partitions, Replicas: int32(opts.Replicas), Settings: opts.AllSettings()}
	res, err := change(ctx, c, c.topics.CreateTopic, req, oncelog.ErrTopicExists)
	if err == nil && res == nil {
		return c.Topic(ctx, name)
	}
	return c.topic(res.GetTopic(), err)
}

// EnsureTopic is CreateTopic for a topic that may exist. It then gives the topic each setting
// in opts and leaves its others alone. It fails if opts names another number of partitions.
func (c *Client) EnsureTopic(ctx context.Context, name string, opts oncelog.TopicOptions) (*Topic, error) {
	found, err := c.describe(ctx, name)
	if errors.Is(err, oncelog.ErrTopicNotFound) {
		created, failure := c.CreateTopic(ctx, name, opts)
		if !errors.Is(failure, oncelog.ErrTopicExists) {
			return created, failure
		}
		found, err = c.describe(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if opts.Partitions != 0 && opts.Partitions != found.GetPartitions() {
		return nil, fault.New(fault.TopicExists, "topic %q exists with %d partitions, not %d", name, found.GetPartitions(), opts.Partitions)
	}
	wanted, err := settings.CanonicalTopic(opts.AllSettings())
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(wanted, func(name, value string) bool {
		have, ok := found.GetSettings()[name]
		return ok && have == value
	})
	t, _ := c.topic(found, nil)
	if err := t.Alter(ctx, wanted); err != nil {
		return nil, err
	}
	return t, nil
}

// Topic returns the topic of a name, or [oncelog.ErrTopicNotFound].
func (c *Client) Topic(ctx context.Context, name string) (*Topic, error) {
	return c.topic(c.describe(ctx, name))
}

func (c *Client) describe(ctx context.Context, name string) (*oncelogv1.Topic, error) {
	res, err := apiclient.Call(ctx, c.conn, c.topics.DescribeTopic, &oncelogv1.DescribeTopicRequest{Name: protoconv.Text(name)})
	return res.GetTopic(), err
}

// Topics returns every topic that the user may see, in order of name.
func (c *Client) Topics(ctx context.Context) ([]*Topic, error) {
	res, err := apiclient.Call(ctx, c.conn, c.topics.ListTopics, &oncelogv1.ListTopicsRequest{})
	topics := make([]*Topic, len(res.GetTopics()))
	for i, m := range res.GetTopics() {
		topics[i], _ = c.topic(m, nil)
	}
	return topics, err
}

// DeleteTopic deletes a topic with its records, remembered IDs and cursors.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	t, err := c.Topic(ctx, name) // By its ID, a retry cannot reach a later topic of the same name.
	if err == nil {
		_, err = change(ctx, c, c.topics.DeleteTopic, &oncelogv1.DeleteTopicRequest{Name: t.name, TopicId: t.id}, oncelog.ErrTopicNotFound)
	}
	return err
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// Partitions returns how many partitions the topic had when it was looked up or last appended to.
func (t *Topic) Partitions() int32 { return t.partitions.Load() }

// Partition returns one of the topic's logs, numbered from 0. If there is no such
// partition, the log's calls fail with [oncelog.ErrTopicNotFound].
func (t *Topic) Partition(index int32) oncelog.Log { return &remoteLog{topic: t, index: index} }

// Append is [oncelog.Topic.Append]: it routes each record by its key, or else its ID.
func (t *Topic) Append(ctx context.Context, records ...oncelog.Record) ([]oncelog.Result, error) {
	if err := t.awaitQueued(ctx); err != nil {
		return nil, err
	}
	return t.append(ctx, &oncelogv1.AppendRequest{}, record.Convert[record.Record](records))
}

func (t *Topic) append(ctx context.Context, req *oncelogv1.AppendRequest, records []record.Record) ([]oncelog.Result, error) {
	req.Topic, req.TopicId = t.name, t.id
	res, err := t.client.conn.Append(ctx, req, records, t.Partitions())
	if err != nil {
		return nil, err
	}
	t.partitions.Store(res.TopicPartitions)
	return record.ConvertResults[oncelog.Result](protoconv.ToResults(res)), nil
}

// Read is [oncelog.Topic.Read]: it reads all the topic's partitions.
func (t *Topic) Read(ctx context.Context, opts ...oncelog.ReadOption) iter.Seq2[oncelog.Record, error] {
	return t.read(ctx, nil, opts)
}

func (t *Topic) read(ctx context.Context, partition *int32, opts []oncelog.ReadOption) iter.Seq2[oncelog.Record, error] {
	o := oncelog.NewReadOptions(opts...)
	return func(yield func(oncelog.Record, error) bool) {
		req := &oncelogv1.ReadRequest{
			Topic: t.name, TopicId: t.id, Partition: partition, From: o.From.String(), To: o.To.String(),
			Last: o.Last, Key: o.Key, Follow: o.Follow, Uncommitted: o.Uncommitted,
		}
		for messages, err := range t.client.conn.Read(ctx, req) {
			if err != nil {
				yield(oncelog.Record{}, err)
				return
			}
			for _, m := range messages {
				if !yield(oncelog.Record(protoconv.ToRecord(m)), nil) {
					return
				}
			}
		}
	}
}

// Settings returns every setting of the topic with the value that is in effect.
func (t *Topic) Settings(ctx context.Context) (map[string]string, error) {
	c := t.client
	res, err := apiclient.Call(ctx, c.conn, c.topics.DescribeTopic, &oncelogv1.DescribeTopicRequest{Name: t.name, TopicId: t.id, WithSettings: true})
	return res.GetEffectiveSettings(), err
}

// Alter changes settings, all or none, and returns once they are in effect.
func (t *Topic) Alter(ctx context.Context, values map[string]string) error {
	if len(values) == 0 {
		return nil
	}
	c := t.client
	_, err := apiclient.Call(ctx, c.conn, c.topics.AlterTopic, &oncelogv1.AlterTopicRequest{Name: t.name, TopicId: t.id, Set: values})
	return err
}

// AddPartitions raises the number of partitions to total. A deduplicating topic refuses.
func (t *Topic) AddPartitions(ctx context.Context, total int32) error {
	c := t.client
	res, err := change(ctx, c, c.topics.AlterTopic, &oncelogv1.AlterTopicRequest{Name: t.name, TopicId: t.id, Partitions: total}, fault.InvalidPartitions)
	now := res.GetTopic()
	if err == nil && now == nil {
		if now, err = c.describe(ctx, t.name); err == nil && now.GetPartitions() != total {
			err = fault.New(fault.InvalidPartitions, "topic %q has %d partitions, and cannot be given %d", t.name, now.GetPartitions(), total)
		}
	}
	if err == nil {
		t.partitions.Store(total)
	}
	return err
}
