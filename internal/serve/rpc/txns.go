package rpc

import (
	"context"
	"fmt"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"

	"google.golang.org/protobuf/types/known/timestamppb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type txnService struct{ b *broker.Broker }

func (s txnService) AppendAtomic(ctx context.Context, req *oncelogv1.AppendAtomicRequest) (*oncelogv1.AppendAtomicResponse, error) {
	appends, err := s.resolveAll(ctx, req.Appends)
	if err != nil {
		return nil, err
	}
	results, err := s.b.Transact(ctx, appends, nil)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.AppendAtomicResponse{Results: appendResponses(appends, results)}, nil
}

func (s txnService) PrepareTxn(ctx context.Context, req *oncelogv1.PrepareTxnRequest) (*oncelogv1.PrepareTxnResponse, error) {
	appends, err := s.resolveAll(ctx, req.Appends)
	if err != nil {
		return nil, err
	}
	acks := make([]broker.TxnAck, len(req.Acks))
	for i, a := range req.Acks {
		c, err := cursorService(s).find(ctx, a.GetCursor())
		acks[i] = broker.TxnAck{Cursor: c.Cursor, Offsets: a.Offsets}
		if err == nil && a.Through != nil {
			acks[i].Before, err = cursor.Before(*a.Through)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, a := range req.Accepts {
		if a.GetQueue() == "" {
			return nil, fault.New(fault.InvalidGroup, "accept %d names no queue", i)
		}
		acks = append(acks, broker.TxnAck{Queue: a.Queue, Receipts: a.Receipts})
	}
	t, results, err := s.b.PrepareTxn(ctx, req.Session, appends, acks)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.PrepareTxnResponse{
		Txn:     &oncelogv1.PreparedTxn{Session: t.Session, ProducerId: t.Producer.ID, Epoch: int32(t.Producer.Epoch), Number: t.Number},
		Results: appendResponses(appends, results),
	}, nil
}

func (s txnService) CommitTxn(ctx context.Context, req *oncelogv1.CommitTxnRequest) (*oncelogv1.CommitTxnResponse, error) {
	t := req.GetTxn()
	committed, err := s.b.CommitTxn(ctx, broker.PreparedTxn{
		Session: t.GetSession(), Producer: txn.Producer{ID: t.GetProducerId(), Epoch: int16(t.GetEpoch())}, Number: t.GetNumber(),
	})
	return &oncelogv1.CommitTxnResponse{Committed: committed}, err
}

func (s txnService) AbortSession(ctx context.Context, req *oncelogv1.AbortSessionRequest) (*oncelogv1.AbortSessionResponse, error) {
	return &oncelogv1.AbortSessionResponse{}, s.b.AbortSession(ctx, req.Session)
}

func appendResponses(appends []broker.TxnAppend, results [][]record.Result) []*oncelogv1.AppendResponse {
	responses := make([]*oncelogv1.AppendResponse, len(results))
	for i := range results {
		responses[i] = protoconv.FromResults(results[i])
		responses[i].TopicPartitions = int32(len(appends[i].Topic.Partitions))
	}
	return responses
}

func (s txnService) resolveAll(ctx context.Context, messages []*oncelogv1.TopicRecords) ([]broker.TxnAppend, error) {
	appends := make([]broker.TxnAppend, len(messages))
	for i, m := range messages {
		var err error
		if appends[i], err = s.resolve(ctx, m); err != nil {
			return nil, fmt.Errorf("append %d: %w", i, err)
		}
	}
	return appends, nil
}

func (s txnService) resolve(ctx context.Context, a *oncelogv1.TopicRecords) (broker.TxnAppend, error) {
	for i, r := range a.Records {
		if r.GetTime() != nil && !r.Time.IsValid() {
			return broker.TxnAppend{}, fault.New(fault.InvalidTimestamp, "record %d: its time is not a valid timestamp", i)
		}
	}
	records := protoconv.ToRecords(a.Records)
	var t *meta.Topic
	var err error
	switch {
	case a.Writer != 0 && a.Partition == nil:
		err = fault.New(fault.InvalidRequest, "writer needs a partition")
	case a.TopicId != "":
		t, err = findTopic(ctx, s.b, a.Topic, a.TopicId)
	default:
		t, err = s.b.TopicForAppend(ctx, a.Topic, records)
	}
	index := int32(broker.AnyPartition)
	if err == nil && a.Partition != nil {
		index = *a.Partition
		_, err = t.Partition(index)
	}
	for i := range records {
		records[i].Partition = index
	}
	return broker.TxnAppend{Topic: t, Records: records, Writer: a.Writer}, err
}

func (s txnService) ListTxns(ctx context.Context, req *oncelogv1.ListTxnsRequest) (*oncelogv1.ListTxnsResponse, error) {
	all, err := s.b.Txns(ctx, broker.TxnQuery{Open: !req.All})
	if err != nil {
		return nil, err
	}
	res := new(oncelogv1.ListTxnsResponse)
	for _, t := range all {
		res.Txns = append(res.Txns, fromTxn(t))
	}
	return res, nil
}

func (s txnService) AbortTxn(ctx context.Context, req *oncelogv1.AbortTxnRequest) (*oncelogv1.AbortTxnResponse, error) {
	t, err := s.b.AbortTxn(ctx, req.Id, req.Number, req.DryRun)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.AbortTxnResponse{Txn: fromTxn(t)}, nil
}

func fromTxn(t broker.TxnInfo) *oncelogv1.Txn {
	out := &oncelogv1.Txn{
		Id: t.ID, ProducerId: t.Producer.ID, Epoch: int32(t.Producer.Epoch), State: t.State.String(), TimeoutMs: t.Timeout.Milliseconds(), Offsets: t.Offsets,
		Number: t.Number,
	}
	if !t.Began.IsZero() {
		out.Began = timestamppb.New(t.Began)
	}
	for _, p := range t.Partitions {
		out.Partitions = append(out.Partitions, p.String())
	}
	return out
}
