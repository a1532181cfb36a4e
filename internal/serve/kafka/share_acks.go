package kafka

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// ackBatch is a run of offsets, with one type for all or one for each. ShareAcknowledge's batches convert to it.
type ackBatch = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

// shareAcks is the acknowledgements of one ShareFetch or ShareAcknowledge.
type shareAcks struct {
	mayRenew   bool // the request says that it renews
	partitions []partitionAcks
	runs       int
}

// partitionAcks succeed or fail together.
type partitionAcks struct {
	shareID
	acks []queue.Ack // ascending
	err  error
}

func (a *shareAcks) add(id shareID, batches []ackBatch) {
	acks, err := parseAcks(batches, a.mayRenew, broker.SettlementsMax-a.runs)
	a.runs += len(acks)
	a.partitions = append(a.partitions, partitionAcks{id, acks, err})
}

// parseAcks turns batches into at most limit runs of one action.
func parseAcks(batches []ackBatch, mayRenew bool, limit int) (acks []queue.Ack, err error) {
	next := int64(0)
	for _, b := range batches {
		invalid := func(why string) error {
			return fault.New(fault.InvalidRequest, "the acknowledgement of offsets %d to %d is invalid: %s", b.FirstOffset, b.LastOffset, why)
		}
		types := int64(len(b.AcknowledgeTypes))
		switch {
		case b.FirstOffset < next || b.LastOffset < b.FirstOffset || b.LastOffset == math.MaxInt64:
			return nil, invalid("offsets must rise")
		case types != 1 && types != b.LastOffset-b.FirstOffset+1:
			return nil, invalid("it needs one type, or one for each offset")
		}
		next = b.LastOffset + 1
		for i, kind := range b.AcknowledgeTypes {
			ack := queue.Ack{From: b.FirstOffset + int64(i), To: next, Action: queue.Action(kind)}
			if types > 1 {
				ack.To = ack.From + 1
			}
			if ack.Action > queue.Extend || ack.Action == queue.Extend && !mayRenew {
				return nil, invalid("a type is unknown, or renews in a request that does not say so")
			}
			if acks = queue.AppendAck(acks, ack); len(acks) > limit {
				return nil, fault.New(fault.InvalidRequest, "a request may acknowledge at most %d runs of offsets", broker.SettlementsMax)
			}
		}
	}
	return acks, nil
}

// settle makes the acknowledgements durable, side by side so that they share a sync. Shutdown does not interrupt it.
func (a *shareAcks) settle(c *call, s *shareSession) {
	_ = fanout.Each(context.WithoutCancel(c.ctx), a.partitions, func(ctx context.Context, i int, _ partitionAcks) error {
		p := &a.partitions[i]
		at, err := c.conn.sharePartition(p.shareID)
		if p.err = cmp.Or(err, p.err); p.err == nil && len(p.acks) > 0 {
			p.err = c.broker.AcknowledgeShare(ctx, s.group, at, s.member, p.acks, 0)
		}
		if errors.Is(p.err, fault.UnknownQueue) {
			p.err = fault.New(fault.LeaseLost, "%v", p.err)
		}
		return nil
	})
}

// onlyAccept reports whether no record that is acknowledged could be given out again because of it.
func (a *shareAcks) onlyAccept() bool {
	return !slices.ContainsFunc(a.partitions, func(p partitionAcks) bool {
		return slices.ContainsFunc(p.acks, func(ack queue.Ack) bool { return ack.Action != queue.Accept && ack.Action != queue.Gap })
	})
}

// unacknowledged returns what is left of some ascending ranges once the offsets of some ascending acks are taken out.
func unacknowledged(ranges []queue.Range, acks []queue.Ack) (left []queue.Range) {
	for _, r := range ranges {
		for len(acks) > 0 && acks[0].From < r.To {
			if r.From < acks[0].From {
				left = append(left, queue.Range{From: r.From, To: acks[0].From, Attempt: r.Attempt})
			}
			if r.From = max(r.From, acks[0].To); r.From >= r.To {
				break
			}
			acks = acks[1:]
		}
		if r.From < r.To {
			left = append(left, r)
		}
	}
	return left
}

// sharePartition finds a partition in this node's own metadata.
func (c *conn) sharePartition(id shareID) (broker.Partition, error) {
	t, err := c.server.broker.View().TopicByID(id.topic)
	if err != nil {
		return broker.Partition{}, err
	}
	return c.partitionOf(acl.Read, t, id.index)
}

// shareCode is errorCode for a partition of a share session. Java's consumer throws
// on a code that it does not expect, so all that is worth another try gets one that it does.
func shareCode(err error) int16 {
	if fault.Retriable(err) {
		return fault.NotLeader.Kafka()
	}
	return errorCode(err)
}

// leaderHints tells a client that has come to the wrong node where to go.
type leaderHints struct {
	conn  *conn
	known []endpoint // every node, once a hint has been needed
	named []endpoint
}

// leaderOf returns another node that leads a partition and its epoch, if err says that this one does not. Otherwise both are -1.
func (h *leaderHints) leaderOf(id shareID, err error) (node, epoch int32) {
	if !fault.Retriable(err) {
		return -1, noEpoch
	}
	if h.known == nil {
		h.known = h.conn.endpoints()
	}
	b := h.conn.server.broker
	at, err := h.conn.sharePartition(id)
	if err != nil {
		return -1, noEpoch
	}
	led := b.Leader(at.Shard)
	e, ok := findEndpoint(h.known, led.Node)
	if !ok || led.Node == b.NodeID() {
		return -1, noEpoch
	}
	if _, ok := findEndpoint(h.named, led.Node); !ok {
		h.named = append(h.named, e)
	}
	return int32(led.Node), int32(led.Term)
}
