package embedded

import (
	"context"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/record"
)

func (s store) Transact(ctx context.Context, appends []backend.TxnAppend, acks []backend.TxnAck) ([][]record.Result, error) {
	resolved := make([]broker.TxnAppend, len(appends))
	for i, a := range appends {
		var err error
		if resolved[i], err = resolve(a); err != nil {
			return nil, err
		}
	}
	moves := make([]broker.TxnAck, len(acks))
	for i, a := range acks {
		if a.Queue != "" {
			moves[i] = broker.TxnAck{Queue: a.Queue, Receipts: a.Receipts}
			continue
		}
		ref := a.Cursor.(*cursorSource).ref
		ref.Epoch = group.Epoch(a.Epoch)
		moves[i] = broker.TxnAck{Cursor: ref, Before: a.Before, Offsets: a.Offsets}
	}
	return s.b.Transact(ctx, resolved, moves)
}

// resolve finds an append's topic, and marks each record with its partition.
func resolve(a backend.TxnAppend) (broker.TxnAppend, error) {
	now, err := a.Topic.(*topic).current()
	index, token := int32(broker.AnyPartition), uint64(0)
	switch to := a.Log.(type) {
	case *log:
		index = to.index
		_, err = to.partition()
	case *writer:
		index, token = to.index, to.writer
	}
	for i := range a.Records {
		a.Records[i].Partition = index
	}
	return broker.TxnAppend{Topic: now, Records: a.Records, Writer: token}, err
}
