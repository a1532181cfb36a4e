package rpc

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type txnService struct{ b *broker.Broker }

func (s txnService) AppendAtomic(ctx context.Context, req *oncelogv1.AppendAtomicRequest) (*oncelogv1.AppendAtomicResponse, error) {
	appends := make([]broker.TxnAppend, len(req.Appends))
	for i, a := range req.Appends {
		var err error
		if appends[i], err = s.resolve(ctx, a); err != nil {
			return nil, fmt.Errorf("append %d: %w", i, err)
		}
	}
	results, err := s.b.Transact(ctx, appends, nil)
	if err != nil {
		return nil, err
	}
	res := new(oncelogv1.AppendAtomicResponse)
	for i := range results {
		one := protoconv.FromResults(results[i])
		one.TopicPartitions = int32(len(appends[i].Topic.Partitions))
		res.Results = append(res.Results, one)
	}
	return res, nil
}

func (s txnService) resolve(ctx context.Context, a *oncelogv1.TopicRecords) (broker.TxnAppend, error) {
	for i, r := range a.Records {
		if r.GetTime() != nil && !r.Time.IsValid() {
			return broker.TxnAppend{}, fault.New(fault.InvalidTimestamp, "record %d: its time is not a valid timestamp", i)
		}
	}
	records := protoconv.ToRecords(a.Records)
	t, err := s.b.TopicForAppend(ctx, a.Topic, records)
	index := int32(broker.AnyPartition)
	if err == nil && a.Partition != nil {
		index = *a.Partition
		_, err = t.Partition(index)
	}
	for i := range records {
		records[i].Partition = index
	}
	return broker.TxnAppend{Topic: t, Records: records}, err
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
	t, err := s.b.AbortTxn(ctx, req.Id, req.DryRun)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.AbortTxnResponse{Txn: fromTxn(t)}, nil
}

func fromTxn(t broker.TxnInfo) *oncelogv1.Txn {
	out := &oncelogv1.Txn{
		Id: t.ID, ProducerId: t.Producer.ID, Epoch: int32(t.Producer.Epoch), State: t.State.String(), TimeoutMs: t.Timeout.Milliseconds(), Offsets: t.Offsets,
	}
	if !t.Began.IsZero() {
		out.Began = timestamppb.New(t.Began)
	}
	for _, p := range t.Partitions {
		out.Partitions = append(out.Partitions, p.String())
	}
	return out
}
