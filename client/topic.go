package client

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/backend"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// remoteTopic is a topic on a server. Each request carries its ID, so none reaches a later topic of the same name.
type remoteTopic struct {
	client     *remote
	name, id   string
	partitions atomic.Int32 // at the last look-up or append
}

func (c *remote) newTopic(m *oncelogv1.Topic) *remoteTopic {
	t := &remoteTopic{client: c, name: m.GetName(), id: m.GetId()}
	t.partitions.Store(m.GetPartitions())
	return t
}

func (t *remoteTopic) Name() string { return t.name }

func (t *remoteTopic) Partitions() int32 { return t.partitions.Load() }

func (t *remoteTopic) Log(index int32) backend.Log { return &remoteLog{topic: t, index: index} }

func (t *remoteTopic) Append(ctx context.Context, records []record.Record) ([]record.Result, error) {
	if err := t.awaitQueued(ctx); err != nil {
		return nil, err
	}
	return t.append(ctx, &oncelogv1.AppendRequest{}, records)
}

func (t *remoteTopic) append(ctx context.Context, req *oncelogv1.AppendRequest, records []record.Record) ([]record.Result, error) {
	req.Topic, req.TopicId = t.name, t.id
	res, err := t.client.conn.Append(ctx, req, records, t.Partitions())
	if err != nil {
		return nil, err
	}
	t.partitions.Store(res.TopicPartitions)
	return protoconv.ToResults(res), nil
}

func (t *remoteTopic) Read(ctx context.Context, sel backend.Selection) iter.Seq2[[]record.Record, error] {
	return func(yield func([]record.Record, error) bool) {
		req := &oncelogv1.ReadRequest{
			Topic: t.name, TopicId: t.id, Partition: sel.Partition, From: sel.From.String(), To: sel.To.String(),
			Last: sel.Last, Key: sel.Key, Follow: sel.Follow, Uncommitted: sel.Uncommitted,
		}
		var batch []record.Record
		for messages, err := range t.client.conn.Read(ctx, req) {
			batch = slices.Grow(batch[:0], len(messages))
			for _, m := range messages {
				batch = append(batch, protoconv.ToRecord(m))
			}
			if !yield(batch, err) {
				return
			}
		}
	}
}

func (t *remoteTopic) Settings(ctx context.Context) (map[string]string, error) {
	c := t.client
	res, err := apiclient.Call(ctx, c.conn, c.topics.DescribeTopic, &oncelogv1.DescribeTopicRequest{Name: t.name, TopicId: t.id, WithSettings: true})
	return res.GetEffectiveSettings(), err
}

func (t *remoteTopic) Alter(ctx context.Context, values map[string]string) error {
	if len(values) == 0 {
		return nil
	}
	c := t.client
	_, err := apiclient.Call(ctx, c.conn, c.topics.AlterTopic, &oncelogv1.AlterTopicRequest{Name: t.name, TopicId: t.id, Set: values})
	return err
}

func (t *remoteTopic) AddPartitions(ctx context.Context, total int32) error {
	c := t.client
	res, err := change(ctx, c, c.topics.AlterTopic, &oncelogv1.AlterTopicRequest{Name: t.name, TopicId: t.id, Partitions: total}, fault.InvalidPartitions)
	now := res.GetTopic()
	if err == nil && now == nil {
		var found *oncelogv1.DescribeTopicResponse
		found, err = apiclient.Call(ctx, c.conn, c.topics.DescribeTopic, &oncelogv1.DescribeTopicRequest{Name: t.name, TopicId: t.id})
		if now = found.GetTopic(); err == nil && now.GetPartitions() != total {
			err = fault.New(fault.InvalidPartitions, "topic %q has %d partitions, and cannot be given %d", t.name, now.GetPartitions(), total)
		}
	}
	if err == nil {
		t.partitions.Store(total)
	}
	return err
}

func (t *remoteTopic) Delete(ctx context.Context) error {
	c := t.client
	_, err := change(ctx, c, c.topics.DeleteTopic, &oncelogv1.DeleteTopicRequest{Name: t.name, TopicId: t.id}, oncelog.ErrTopicNotFound)
	return err
}

func (t *remoteTopic) Clean(ctx context.Context) ([]backend.Cleaned, error) {
	c := t.client
	res, err := apiclient.Call(ctx, c.conn, c.storage.CleanTopic, &oncelogv1.CleanTopicRequest{Name: t.name, TopicId: t.id})
	return toCleaned(res.GetPartitions()), err
}

func (t *remoteTopic) Erase(ctx context.Context, key []byte) ([]backend.Cleaned, error) {
	if err := t.awaitQueued(ctx); err != nil { // A value that is still queued would outlive the tombstone.
		return nil, err
	}
	c := t.client
	res, err := apiclient.Call(ctx, c.conn, c.storage.EraseKey, &oncelogv1.EraseKeyRequest{Name: t.name, TopicId: t.id, Key: key})
	return toCleaned(res.GetPartitions()), err
}

func toCleaned(partitions []*oncelogv1.CleanedPartition) []backend.Cleaned {
	cleaned := make([]backend.Cleaned, len(partitions))
	for i, p := range partitions {
		cleaned[i] = backend.Cleaned{BytesFreed: p.GetBytesFreed(), RecordsRemoved: p.GetRecordsRemoved(), ValuesErased: p.GetValues()}
	}
	return cleaned
}
