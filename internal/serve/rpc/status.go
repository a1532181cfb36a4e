package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type statusService struct{ b *broker.Broker }

func (s statusService) GetStatus(ctx context.Context, _ *oncelogv1.GetStatusRequest) (*oncelogv1.GetStatusResponse, error) {
	status, err := s.b.Status(ctx)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.GetStatusResponse{ClusterId: s.b.ClusterID(), Node: int32(s.b.NodeID()), OpenTransactions: int32(len(status.OpenTxns))}
	room := status.Disk
	res.Disk = &oncelogv1.DiskSummary{TotalBytes: room.TotalBytes, FreeBytes: room.FreeBytes, LimitBytes: room.LimitBytes, UsedBytes: room.UsedBytes}
	for _, n := range status.Nodes {
		res.Nodes = append(res.Nodes, &oncelogv1.NodeSummary{Id: int32(n.ID), Alive: n.Alive, Replicas: n.Replicas, Leaders: n.Leaders})
	}
	for _, t := range status.Topics {
		res.Topics = append(res.Topics, &oncelogv1.TopicSummary{
			Name: t.Name, Partitions: t.Partitions, Offsets: t.Offsets, Bytes: t.Bytes, Ids: t.IDs, IdBytes: t.IDBytes,
			UnderReplicated: t.UnderReplicated, Unavailable: t.Unavailable, RecordsWithoutId: t.WithoutID,
		})
	}
	for _, lag := range status.Lags {
		res.Lags = append(res.Lags, &oncelogv1.LagSummary{Cursor: protoconv.Text(lag.Cursor), Topic: lag.Topic, Records: lag.Records, Missed: lag.Missed})
	}
	for _, q := range status.Queues {
		for _, t := range q.Topics {
			res.Queues = append(res.Queues, &oncelogv1.QueueSummary{
				Queue: protoconv.Text(q.Name), Topic: t.Topic, Counts: protoconv.FromQueueCounts(t.QueueCounts), Unavailable: int32(t.Silent()),
			})
		}
	}
	for _, m := range status.Mirrors {
		res.Mirrors = append(res.Mirrors, mirrorMessage(m, false))
	}
	res.Refusals = refusalMessages(status.Refusals)
	if len(status.OpenTxns) > 0 {
		oldest := status.OpenTxns[0]
		res.OldestTransaction = &oncelogv1.TransactionSummary{Id: protoconv.Text(oldest.ID), Began: protoconv.FromTime(oldest.Began)}
	}
	for _, text := range status.Blockers {
		res.Blockers = append(res.Blockers, protoconv.Text(text))
	}
	for _, text := range status.Problems {
		res.Problems = append(res.Problems, protoconv.Text(text))
	}
	return res, nil
}

func refusalMessages(all []broker.Refusal) (messages []*oncelogv1.RefusalSummary) {
	for _, r := range all {
		messages = append(messages, &oncelogv1.RefusalSummary{
			Topic: r.Topic, Cause: r.Cause, Count: r.Count, Last: protoconv.FromTime(r.Last), Message: protoconv.Text(r.Message),
		})
	}
	return messages
}
