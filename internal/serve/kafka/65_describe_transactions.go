package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeTransactions v0. It lists only the topics that the caller may describe.

func describeTransactions(c *call, req *kmsg.DescribeTransactionsRequest, resp *kmsg.DescribeTransactionsResponse) {
	for _, id := range distinct(req.TransactionalIDs, itself) {
		t, err := c.broker.DescribeTxn(c.ctx, id)
		out := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: coordinatorCode(err)}
		if err == nil {
			out.State, out.TimeoutMillis, out.StartTimestamp = t.State.String(), int32(t.Timeout.Milliseconds()), -1
			out.ProducerID, out.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
			if !t.Began.IsZero() {
				out.StartTimestamp = t.Began.UnixMilli()
			}
			for _, p := range t.Partitions {
				if n := len(out.Topics); n == 0 || out.Topics[n-1].Topic != p.Topic {
					out.Topics = append(out.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: p.Topic})
				}
				topic := &out.Topics[len(out.Topics)-1]
				topic.Partitions = append(topic.Partitions, p.Index)
			}
		}
		resp.TransactionStates = append(resp.TransactionStates, out)
	}
}
