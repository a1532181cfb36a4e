package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// TopicWithID returns the topic of a name, which must have the ID if that is not empty.
func (b *Broker) TopicWithID(ctx context.Context, name, id string) (*meta.Topic, error) {
	t, err := b.Topic(ctx, name)
	if err != nil || id == "" || t.ID.String() == id {
		return t, err
	}
	v, err := b.FreshView(ctx) // The caller may have heard of a newer topic than this node has.
	if err != nil {
		return nil, err
	}
	if t = v.Topics.Get(name); t == nil || t.ID.String() != id {
		return nil, fault.New(fault.UnknownTopic, "topic %q has been deleted, and its offsets mean nothing in a later topic of that name", name)
	}
	return t, nil
}
