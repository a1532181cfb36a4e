package client

import (
	"context"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// RecallIDs never repeats a forget, which could undo another caller's append in between.
func (t *remoteTopic) RecallIDs(ctx context.Context, ids []string, forget bool) (memories []record.IDMemory, err error) {
	if err := t.awaitQueued(ctx); err != nil {
		return nil, err
	}
	attempt := func() (err error) {
		memories, err = protoconv.RecallIDs(ctx, t.client.ids, t.name, t.id, ids, forget)
		return err
	}
	if forget {
		err = attempt()
	} else {
		err = t.client.conn.Retry(ctx, attempt)
	}
	return memories, err
}
