package broker

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/security/acl"
)

const refusalsWait = 2 * time.Second

// TopicRefusals returns what the live nodes have refused of one topic, in order of cause. It needs the rights
// that Status does. If a node does not answer, it returns the others' with the error.
func (b *partitionOps) TopicRefusals(ctx context.Context, topic string) ([]Refusal, error) {
	if err := b.Authorize(ctx, acl.Describe, acl.Cluster); err != nil {
		return nil, err
	}
	if err := b.Authorize(ctx, acl.Describe, acl.Topic(topic)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, refusalsWait)
	defer cancel()
	all, err := b.node.AllRefusals(ctx)
	return slices.DeleteFunc(all, func(r Refusal) bool { return r.Topic != topic }), err
}
