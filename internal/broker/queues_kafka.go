package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// ShareSettings returns the settings that Kafka's protocol tells or enforces, which do not depend on who made the queue.
func (b *queueOps) ShareSettings(name string) settings.Share {
	return b.queueSettings(b.View(), name, false)
}

// askShare sends a message to a queue in a partition that this node leads. fill puts the queue into the request.
// It adds the topic to the queue if need be, but gives fault.UnknownQueue if there is no such queue.
func askShare[Req, Reply any](ctx context.Context, b *queueOps, name string, p Partition, m *shard.Message[Req, Reply], fill func(*liveQueue) *Req) (*Reply, error) {
	if err := b.Authorize(ctx, acl.Read, acl.Group(name)); err != nil {
		return nil, err
	}
	if _, _, err := b.Leading(ctx, acl.Read, p); err != nil {
		return nil, err
	}
	t := b.View().Topics.Get(p.Topic)
	if t == nil || int(p.Index) >= len(t.Partitions) || t.Partitions[p.Index] != p.Shard {
		return nil, node.ErrDeleted(p.Topic)
	}
	if q := b.live.find(name, t.Partitions[0]); q != nil {
		if reply, err := askQueue(ctx, b, b.driver, q.queueOn, p, m, fill(q)); !errors.Is(err, fault.UnknownQueue) {
			return reply, err
		}
	}
	on, err := b.findQueue(ctx, name, t)
	if errors.Is(err, fault.UnknownQueue) {
		on, err = b.startQueue(ctx, name, t, record.Position{}, byNobody)
	}
	if err != nil {
		return nil, err
	}
	q := b.live.add(b.life, on)
	return askQueue(ctx, b, b.driver, q.queueOn, p, m, fill(q))
}

// AcquireShare leases records of a partition that this node leads. It fills in the request's Queue and Policy.
func (b *queueOps) AcquireShare(ctx context.Context, name string, p Partition, req queue.ReceiveRequest) (*queue.ReceiveReply, error) {
	return askShare(ctx, b, name, p, queue.Receive, func(q *liveQueue) *queue.ReceiveRequest {
		req.Queue, req.Policy = q.ref, b.policyNow(q)
		return &req
	})
}

// AwaitShare returns true once AcquireShare may have something to give, and false after wait. It leases nothing.
func (b *queueOps) AwaitShare(ctx context.Context, name string, p Partition, wait time.Duration) (bool, error) {
	reply, err := askShare(ctx, b, name, p, queue.Await, func(q *liveQueue) *queue.AwaitRequest {
		return &queue.AwaitRequest{Queue: q.ref, Policy: b.policyNow(q), Wait: wait}
	})
	return err == nil && reply.Ready, err
}

// AcknowledgeShare settles a member's records in a partition that this node leads, all or none.
// rest, unless it is zero, is then done to all that the member still holds.
func (b *queueOps) AcknowledgeShare(ctx context.Context, name string, p Partition, member string, acks []queue.Ack, rest queue.Action) error {
	if member == "" {
		return fault.New(fault.InvalidRequest, "an acknowledgement needs a member ID")
	}
	if slices.ContainsFunc(acks, func(a queue.Ack) bool { return a.Action == queue.Extend }) && !settings.Renews(b.View().GroupSettings[name]) {
		return fault.New(fault.LeaseLost, "share group %.200q has share.renew.acknowledge.enable=false", name)
	}
	_, err := askShare(ctx, b, name, p, queue.Settle, func(q *liveQueue) *queue.SettleRequest {
		return &queue.SettleRequest{Queue: q.ref, Acks: acks, Owner: member, Rest: rest}
	})
	return err
}

// SetShareStarts moves a share group that has no members to the To of each move, and creates it if need be.
// It returns each move's outcome. An offset outside the log is taken to its nearer end.
func (b *queueOps) SetShareStarts(ctx context.Context, name string, moves []QueueMove) ([]error, error) {
	q, _, err := b.queueFor(ctx, acl.Read, name)
	if errors.Is(err, fault.UnknownQueue) {
		err = nil
	}
	if err = cmp.Or(err, checkNoMembers(q)); err != nil {
		return nil, err
	}
	errs := make([]error, len(moves))
	topics := map[string]queueOn{}
	for i, m := range moves {
		if _, started := topics[m.Partition.Topic]; started {
			continue
		}
		var t *meta.Topic
		if t, errs[i] = b.topicFor(ctx, acl.Read, m.Partition.Topic); errs[i] == nil {
			if topics[t.Name], err = b.startQueue(ctx, name, t, record.Position{}, byKafka); err != nil {
				return nil, err
			}
		}
	}
	_ = fanout.Each(ctx, moves, func(ctx context.Context, i int, m QueueMove) error {
		if errs[i] == nil {
			errs[i] = b.seekPart(ctx, queuePart{topics[m.Partition.Topic], m.Partition}, m.To)
		}
		return nil
	})
	return errs, nil
}
