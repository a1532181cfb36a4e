package apiclient

import (
	"context"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// Queue is a server's queue on one topic. It is a worker.Source.
type Queue struct {
	conn        *Conn
	stub        oncelogv1connect.QueueServiceClient
	name, topic string
	id          uint64
	lease       time.Duration
}

// OpenQueue opens a queue, creating it if need be. A zero lease is the queue's setting.
func (c *Conn) OpenQueue(ctx context.Context, req *oncelogv1.OpenQueueRequest, lease time.Duration) (*Queue, error) {
	stub := Stub(c, oncelogv1connect.NewQueueServiceClient)
	opened, err := Call(ctx, c, stub.OpenQueue, req)
	if err != nil {
		return nil, err
	}
	return &Queue{c, stub, req.Name, req.Topic, opened.QueueId, lease}, nil
}

// Receive leases up to limit jobs, or returns none after wait.
func (q *Queue) Receive(ctx context.Context, limit int, wait time.Duration) (*broker.Jobs, error) {
	req := &oncelogv1.ReceiveJobsRequest{
		Name: q.name, Topic: q.topic, QueueId: q.id, MaxJobs: int32(limit), WaitMs: wait.Milliseconds(), LeaseMs: q.lease.Milliseconds(),
	}
	var res *oncelogv1.ReceiveJobsResponse
	err := q.conn.Retry(ctx, func() (err error) {
		res, err = q.stub.ReceiveJobs(ctx, req)
		req.WaitMs = 0 // If a retry waited, a later outage would count as more of this one.
		return err
	})
	if err != nil {
		return nil, err
	}
	return protoconv.ToJobs(res), nil
}

// Settle returns a verdict for each settlement. It repeats those that may succeed a moment later.
func (q *Queue) Settle(ctx context.Context, settlements []broker.Settlement) ([]error, error) {
	verdicts, places := make([]error, len(settlements)), make([]int, len(settlements))
	for i := range places {
		places[i] = i
	}
	err := q.conn.Retry(ctx, func() error {
		res, err := q.stub.SettleJobs(ctx, &oncelogv1.SettleJobsRequest{Name: q.name, Settlements: protoconv.FromSettlements(settlements), ListRefusals: true})
		if err != nil {
			return err
		}
		var again []broker.Settlement
		var placesAgain []int
		for _, r := range res.Refusals {
			if r.GetIndex() < 0 || int(r.GetIndex()) >= len(places) {
				return fault.New(fault.Internal, "the server refused receipt %d of %d", r.GetIndex(), len(places))
			}
			if refusal := (&fault.Error{Code: fault.Code(r.GetCode()), Message: r.GetMessage()}); fault.Retriable(refusal) {
				again, placesAgain, err = append(again, settlements[r.Index]), append(placesAgain, places[r.Index]), refusal
			} else {
				verdicts[places[r.Index]] = refusal
			}
		}
		settlements, places = again, placesAgain
		return err
	})
	if err != nil && len(places) == len(verdicts) {
		return nil, err
	}
	for _, i := range places {
		verdicts[i] = err
	}
	return verdicts, nil
}

// Closed reports whether the Conn has been closed.
func (q *Queue) Closed() bool { return q.conn.closed.Err() != nil }
