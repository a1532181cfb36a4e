package embedded

import (
	"context"
	"iter"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
)

type topic struct {
	b    *broker.Broker
	name string
	id   meta.UUID
}

func newTopic(b *broker.Broker, t *meta.Topic) *topic { return &topic{b: b, name: t.Name, id: t.ID} }

// current returns the topic's latest metadata.
func (t *topic) current() (*meta.Topic, error) {
	if now := t.b.View().Topics.Get(t.name); now != nil && now.ID == t.id {
		return now, nil
	}
	return nil, fault.New(fault.UnknownTopic, "topic %q has been deleted", t.name)
}

func (t *topic) Name() string { return t.name }

func (t *topic) Partitions() int32 {
	now, err := t.current()
	if err != nil {
		return 0
	}
	return int32(len(now.Partitions))
}

func (t *topic) Log(index int32) backend.Log { return &log{topic: t, index: index} }

func (t *topic) Append(ctx context.Context, records []record.Record) ([]record.Result, error) {
	now, err := t.current()
	if err != nil {
		return nil, err
	}
	return t.b.AppendRouted(ctx, now, records, false)
}

func (t *topic) Read(ctx context.Context, sel backend.Selection) iter.Seq2[[]record.Record, error] {
	selection := broker.Selection{From: sel.From, To: sel.To, Last: sel.Last, Key: sel.Key, Follow: sel.Follow, Uncommitted: sel.Uncommitted}
	if sel.Partition != nil {
		selection.Partitions = []int32{*sel.Partition}
	}
	return func(yield func([]record.Record, error) bool) {
		var reader *broker.Reader
		now, err := t.current()
		if err == nil {
			reader, err = t.b.Select(ctx, now, selection)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		reader.Batches(ctx)(yield)
	}
}

func (t *topic) Settings(ctx context.Context) (map[string]string, error) {
	if _, err := t.current(); err != nil {
		return nil, err
	}
	all, err := t.b.TopicSettings(ctx, t.name)
	if err != nil {
		return nil, err
	}
	return valuesOf(all), nil
}

func valuesOf(all []meta.Setting) map[string]string {
	values := make(map[string]string, len(all))
	for _, s := range all {
		values[s.Name] = s.Value
	}
	return values
}

func (t *topic) Alter(ctx context.Context, values map[string]string) error {
	if _, err := t.current(); err != nil {
		return err
	}
	_, err := t.b.AlterTopic(ctx, t.name, broker.Alteration{Changes: meta.Changes(values)})
	return err
}

func (t *topic) AddPartitions(ctx context.Context, total int32) error {
	if _, err := t.current(); err != nil {
		return err
	}
	_, err := t.b.AddPartitions(ctx, t.name, total, nil, false)
	return err
}

func (t *topic) Delete(ctx context.Context) error {
	now, err := t.current()
	if err != nil {
		return err
	}
	return t.b.DeleteTopic(ctx, now)
}

func (t *topic) RecallIDs(ctx context.Context, ids []string, forget bool) ([]record.IDMemory, error) {
	return t.b.TopicIDs(ctx, t.name, t.id.String(), ids, forget)
}

func (t *topic) Clean(ctx context.Context) ([]backend.Cleaned, error) {
	now, err := t.current()
	if err != nil {
		return nil, err
	}
	return toCleaned(t.b.Clean(ctx, now, false))
}

func (t *topic) Erase(ctx context.Context, key []byte) ([]backend.Cleaned, error) {
	now, err := t.current()
	if err != nil {
		return nil, err
	}
	return toCleaned(t.b.Erase(ctx, now, key, false))
}

func toCleaned(partitions []broker.Cleaned, err error) ([]backend.Cleaned, error) {
	cleaned := make([]backend.Cleaned, len(partitions))
	for i, p := range partitions {
		cleaned[i] = backend.Cleaned{BytesFreed: p.BytesFreed, RecordsRemoved: p.RecordsRemoved, ValuesErased: p.Values}
	}
	return cleaned, err
}
