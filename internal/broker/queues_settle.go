package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

var queueActions = map[Action]queue.Action{Accept: queue.Accept, Retry: queue.Release, Reject: queue.Reject, Extend: queue.Extend, GiveBack: queue.Return}

// settling is the part of a call that goes to one queue in one partition.
type settling struct {
	partition Partition
	seal      uint32
	denied    error
	request   queue.SettleRequest
	// members are the places of its settlements in the call, and firsts says where each Ack's begin among them.
	members, firsts []int
}

// Settle acts on jobs of any of a queue's topics, and returns a verdict for each. What passes is durable.
// A lease that has ended is fault.LeaseLost, and the error names the receipt. Repeating an Accept succeeds.
func (b *queueOps) Settle(ctx context.Context, name string, settlements []Settlement) ([]error, error) {
	parts, verdicts, err := b.planSettling(ctx, name, settlements)
	if err != nil {
		return nil, err
	}
	_ = fanout.Each(ctx, parts, func(ctx context.Context, _ int, s *settling) error {
		reply, err := b.settleIn(ctx, s, nil)
		if err != nil {
			for _, i := range s.members {
				verdicts[i] = fmt.Errorf("%s: %w", nameReceipt(settlements[i].Receipt), err)
			}
			return nil
		}
		for _, r := range reply.Refused {
			i := s.members[s.firsts[r.Ack]+int(r.Offset-s.request.Acks[r.Ack].From)]
			verdicts[i] = r.Why.Err(fmt.Sprintf("%s (offset %d of %s)", nameReceipt(settlements[i].Receipt), r.Offset, s.partition))
		}
		return nil
	})
	return verdicts, nil
}

func nameReceipt(text string) string { return fmt.Sprintf("receipt %.100q", text) }

func (b *queueOps) settleIn(ctx context.Context, s *settling, in *queue.Txn) (*queue.SettleReply, error) {
	req := s.request
	req.Txn = in
	reply, err := queue.Settle.Call(ctx, b.router, s.partition.Shard, &req)
	if err = b.node.Explain(s.partition, err); errors.Is(err, fault.UnknownQueue) || errors.Is(err, fault.UnknownTopic) {
		return nil, fault.New(fault.LeaseLost, "its queue or its topic has been deleted")
	}
	return reply, err
}

// planSettling sorts settlements by partition. Those that it refuses get their verdicts.
func (b *queueOps) planSettling(ctx context.Context, name string, settlements []Settlement) (parts []*settling, verdicts []error, err error) {
	if err := b.Authorize(ctx, acl.Read, acl.Group(name)); err != nil {
		return nil, nil, err
	}
	if len(settlements) > SettlementsMax {
		return nil, nil, errTooManyReceipts(len(settlements))
	}
	type place struct {
		partition   shard.ID
		incarnation uint64
	}
	byPlace := map[place]*settling{}
	v, fresh, coder := b.View(), false, new(receiptCoder)
	verdicts = make([]error, len(settlements))
	for i := range settlements {
		one := &settlements[i]
		r, ok := coder.read(one.Receipt)
		if !ok {
			verdicts[i] = errUnknownReceipt(name, one.Receipt)
			continue
		}
		if r.partition >= v.NextShard && !fresh { // Another node gave it out, and this one has yet to hear of its topic.
			if v, err = b.FreshView(ctx); err != nil {
				return nil, nil, err
			}
			fresh = true
		}
		at := place{r.partition, r.incarnation}
		s := byPlace[at]
		if s == nil {
			s = b.newSettling(ctx, v, name, r)
			byPlace[at] = s
		}
		if s == nil || string(coder.write(r, s.seal)) != one.Receipt {
			verdicts[i] = errUnknownReceipt(name, one.Receipt)
			continue
		}
		ack, err := b.ackOf(v, name, one, r)
		if verdicts[i] = cmp.Or(s.denied, err); verdicts[i] != nil {
			continue
		}
		if len(s.members) == 0 {
			parts = append(parts, s)
		}
		if s.request.Acks = queue.AppendAck(s.request.Acks, ack); len(s.request.Acks) > len(s.firsts) {
			s.firsts = append(s.firsts, len(s.members))
		}
		s.members = append(s.members, i)
	}
	return parts, verdicts, nil
}

func errTooManyReceipts(n int) error {
	return fault.New(fault.RequestTooLarge, "%d receipts are over the limit of %d for one call", n, SettlementsMax)
}

func errUnknownReceipt(name, text string) error {
	return fault.New(fault.LeaseLost, "%s is unknown: it is mistyped, queue %.200q did not give it, or its topic has been deleted", nameReceipt(text), name)
}

// newSettling returns nil unless a receipt names a partition.
func (b *queueOps) newSettling(ctx context.Context, v *meta.View, name string, r receipt) *settling {
	placed := v.Shards.Get(r.partition)
	if placed == nil || placed.Spec.Kind != shard.KindPartition {
		return nil
	}
	t := v.Topics.Get(placed.Spec.Name)
	return &settling{
		partition: Partition{Topic: t.Name, Index: placed.Spec.Index, Shard: r.partition}, seal: sealOf(name, t.ID),
		denied:  b.Authorize(ctx, acl.Read, acl.Topic(t.Name)),
		request: queue.SettleRequest{Queue: queue.Ref{Name: name, Incarnation: r.incarnation}},
	}
}

func (b *queueOps) ackOf(v *meta.View, name string, s *Settlement, r receipt) (ack queue.Ack, err error) {
	ack = queue.Ack{From: r.offset, To: r.offset + 1, Action: queueActions[s.Action], Lease: r.lease}
	if s.Action == Retry || s.Action == Reject {
		ack.Reason = strings.ToValidUTF8(s.Reason[:min(len(s.Reason), ReasonBytesMax)], "")
	}
	switch {
	case ack.Action == queue.Gap:
		err = fault.New(fault.InvalidRequest, "there is no action %d", s.Action)
	case s.Action == Extend && !settings.Renews(v.GroupSettings[name]):
		err = fault.New(fault.PolicyViolation, "queue %q has share.renew.acknowledge.enable=false, so no lease can be extended", name)
	case s.Delay == nil:
	case s.Action == Extend:
		ack.Delay, err = *s.Delay, b.checkLease(*s.Delay)
	case s.Action == Retry && (*s.Delay < 0 || *s.Delay > queue.DelayMax):
		err = fault.New(fault.InvalidRequest, "a delay of %v is outside 0 to %v", *s.Delay, queue.DelayMax)
	case s.Action == Retry:
		ack.Delay = max(*s.Delay, time.Nanosecond) // Zero would ask for the backoff.
	}
	if err != nil {
		return ack, fmt.Errorf("%s: %w", nameReceipt(s.Receipt), err)
	}
	return ack, nil
}

// planAccepts returns the steps by which a transaction accepts jobs. One bad receipt refuses them all.
func (b *queueOps) planAccepts(ctx context.Context, acks []TxnAck) (stages []txnStage, err error) {
	byQueue, total := map[string][]Settlement{}, 0
	seen := map[string]bool{}
	for _, a := range acks {
		if total += len(a.Receipts); total > SettlementsMax {
			return nil, errTooManyReceipts(total)
		}
		for _, text := range a.Receipts {
			if key := a.Queue + " " + text; !seen[key] {
				seen[key], byQueue[a.Queue] = true, append(byQueue[a.Queue], Settlement{Receipt: text, Action: Accept})
			}
		}
	}
	for name, settlements := range byQueue {
		parts, verdicts, err := b.planSettling(ctx, name, settlements)
		if err = cmp.Or(err, cmp.Or(verdicts...)); err != nil {
			return nil, err
		}
		for _, s := range parts {
			stages = append(stages, txnStage{s.partition, func(ctx context.Context, in queue.Txn) error {
				_, err := b.settleIn(ctx, s, &in)
				if err == nil {
					return nil
				}
				which := nameReceipt(settlements[s.members[0]].Receipt)
				if len(s.members) > 1 {
					which += fmt.Sprintf(" and %d more of %s", len(s.members)-1, s.partition)
				}
				return fmt.Errorf("accept %s: %w", which, err)
			}})
		}
	}
	return stages, nil
}
