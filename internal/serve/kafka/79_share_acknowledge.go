package kafka

// ShareAcknowledge, versions 1 and 2. It answers once the acknowledgements are durable.
// Epoch -1 then closes the session. From version 2 it can renew leases.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
)

func shareAcknowledge(c *call, req *kmsg.ShareAcknowledgeRequest, resp *kmsg.ShareAcknowledgeResponse) {
	session, err := c.sessionToAcknowledge(req)
	if resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err); err != nil {
		return
	}
	acks := shareAcks{mayRenew: req.IsRenewAck}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			batches := make([]ackBatch, len(p.AcknowledgementBatches))
			for i, b := range p.AcknowledgementBatches {
				batches[i] = ackBatch(b)
			}
			acks.add(shareID{t.TopicID, p.Partition}, batches)
		}
	}
	c.conn.throttle.stopWork() // The wait for a sync is not the client's doing.
	if acks.settle(c, session); req.ShareSessionEpoch == finalEpoch {
		session.end(c.ctx)
	}

	resp.AcquisitionLockTimeoutMillis = session.leaseMillis()
	hints := leaderHints{conn: c.conn}
	for i, p := range acks.partitions {
		if i == 0 || p.topic != acks.partitions[i-1].topic {
			resp.Topics = append(resp.Topics, kmsg.ShareAcknowledgeResponseTopic{TopicID: p.topic})
		}
		out := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: p.index, ErrorCode: shareCode(p.err), ErrorMessage: errorMessage(p.err)}
		out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = hints.leaderOf(p.shareID, p.err)
		t := &resp.Topics[len(resp.Topics)-1]
		t.Partitions = append(t.Partitions, out)
	}
	for _, e := range hints.named {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint{NodeID: int32(e.node), Host: e.host, Port: e.port, Rack: e.rack})
	}
}

func (c *call) sessionToAcknowledge(req *kmsg.ShareAcknowledgeRequest) (*shareSession, error) {
	key, err := c.shareKeyOf(req.GroupID, req.MemberID)
	if err != nil {
		return nil, err
	}
	if req.ShareSessionEpoch == firstEpoch {
		return nil, fault.New(fault.ShareSessionEpoch, "only a ShareFetch can open a share session")
	}
	return c.conn.server.shares.resume(key, req.ShareSessionEpoch)
}
