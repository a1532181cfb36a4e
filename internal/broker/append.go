package broker

import (
	"context"
	"fmt"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Append stores records in one partition, all or none, and returns once they are durable.
func (b *partitionOps) Append(ctx context.Context, p Partition, req *partition.AppendRequest) ([]record.Result, error) {
	if b.node.Clustered() && req.Session.ID == 0 {
		// A session lets the append be repeated across a failover and still be stored once.
		withSession := *req
		withSession.Session = b.sessions.take()
		defer b.sessions.put(withSession.Session)
		req = &withSession
	}
	reply, err := ask(ctx, b.core, acl.Write, p, partition.Append, req)
	if err != nil {
		return nil, b.node.CountRefusal(p.Topic, err)
	}
	return reply.Results(p.Index), nil
}

// AppendAsync is Append that does not wait where this node leads the partition. One
// goroutine's calls are stored in order, and the records are free on return. done is
// called once, perhaps on the driver's goroutine, and must not block.
func (b *partitionOps) AppendAsync(ctx context.Context, p Partition, req *partition.AppendRequest, done func([]record.Result, error)) {
	machine, _, err := b.Leading(ctx, acl.Write, p)
	if err != nil {
		done(b.Append(ctx, p, req))
		return
	}
	machine.Append(ctx, req, shard.CompletionFunc(func(reply any, err error) {
		if err != nil {
			done(nil, b.node.CountRefusal(p.Topic, b.node.Explain(p, err)))
			return
		}
		done(reply.(*partition.AppendReply).Results(p.Index), nil)
	}))
	b.driver.Dispatch()
}

// CountRefusal notes an append that was refused outside the broker's own calls, and returns err. It does not block.
func (b *partitionOps) CountRefusal(topic string, err error) error {
	return b.node.CountRefusal(topic, err)
}

// Refusal counts the appends to a topic that were refused for one cause.
type Refusal = node.Refusal

// Refusals returns what this node has refused since it started.
func (b *partitionOps) Refusals() []Refusal { return b.node.Refusals() }

// AnyPartition, as a record's partition, asks for it to be routed.
const AnyPartition = -1

// Share is the part of an append that goes to one partition.
type Share struct {
	Partition Partition
	Records   []record.Record
	// Indexes are the records' places in the whole append.
	Indexes []int
}

// Split routes records to a topic's partitions, by key or else by ID, and refuses them all
// if any is one that its partition could never take. Records with neither go together to
// one partition, a different one for each call. If pinned is set, a record whose Partition
// is not AnyPartition goes there.
func (b *partitionOps) Split(t *meta.Topic, records []record.Record, pinned bool) ([]Share, error) {
	return b.split(t, records, pinned, uint64(b.rotation.Add(1)))
}

// split is Split, with the number that chooses the partition for records that may go anywhere.
func (b *partitionOps) split(t *meta.Topic, records []record.Record, pinned bool, turn uint64) ([]Share, error) {
	count := int32(len(t.Partitions))
	spare := int32(turn % uint64(count))
	config := node.PartitionConfig(b.View(), t)
	var shares []Share
	shareOf := map[int32]int{}
	for i := range records {
		r := &records[i]
		index, routed := r.Route(count)
		switch {
		case pinned && r.Partition != AnyPartition:
			index = r.Partition
		case !routed:
			index = spare
		}
		p, err := PartitionOf(t, index)
		if err == nil {
			err = config.CheckRecord(t.Name, index, r)
		}
		if err != nil {
			return nil, b.node.CountRefusal(t.Name, fmt.Errorf("record %d: %w", i, err))
		}
		at, ok := shareOf[index]
		if !ok {
			at, shareOf[index] = len(shares), len(shares)
			shares = append(shares, Share{Partition: p})
		}
		shares[at].Indexes = append(shares[at].Indexes, i)
	}
	if len(shares) == 1 {
		shares[0].Records = records
		return shares, nil
	}
	for s := range shares {
		shares[s].Records = make([]record.Record, len(shares[s].Indexes))
		for j, i := range shares[s].Indexes {
			shares[s].Records[j] = records[i]
		}
	}
	return shares, nil
}

// AppendRouted is Split and then Append to each partition. Each partition stores all of its
// share or none, so an error that is not about a record may leave some shares stored.
func (b *partitionOps) AppendRouted(ctx context.Context, t *meta.Topic, records []record.Record, pinned bool) ([]record.Result, error) {
	return b.appendRouted(ctx, t, records, pinned, partition.Session{})
}

// AppendRoutedOnce is AppendRouted under a session. While the topic keeps its number of
// partitions, a repeat stores only the shares that are missing.
func (b *partitionOps) AppendRoutedOnce(ctx context.Context, t *meta.Topic, records []record.Record, session partition.Session) ([]record.Result, error) {
	return b.appendRouted(ctx, t, records, false, session)
}

func (b *partitionOps) appendRouted(ctx context.Context, t *meta.Topic, records []record.Record, pinned bool, session partition.Session) ([]record.Result, error) {
	if err := b.Authorize(ctx, acl.Write, acl.Topic(t.Name)); err != nil {
		return nil, b.node.CountRefusal(t.Name, err)
	}
	turn := session.ID>>1 + uint64(session.Sequence)
	if session.ID == 0 {
		turn = uint64(b.rotation.Add(1))
	}
	shares, err := b.split(t, records, pinned, turn)
	if err != nil {
		return nil, err
	}
	results := make([]record.Result, len(records))
	stored := make([]bool, len(shares))
	err = fanout.Each(ctx, shares, func(ctx context.Context, s int, share Share) error {
		got, err := b.Append(ctx, share.Partition, &partition.AppendRequest{Records: share.Records, Session: session})
		for j, result := range got {
			results[share.Indexes[j]] = result
		}
		stored[s] = err == nil
		if err != nil && len(shares) > 1 {
			return fmt.Errorf("among the records for partition %d: %w", share.Partition.Index, err)
		}
		return err
	})
	if err == nil {
		return results, nil
	}
	var kept []int32
	for s, ok := range stored {
		if ok {
			kept = append(kept, shares[s].Partition.Index)
		}
	}
	if len(kept) > 0 {
		return nil, fault.New(fault.CodeOf(err), "%v (the records for partitions %v were stored)", err, kept)
	}
	return nil, err
}

// sessionPool lends sessions to appends, one at a time each, so that partitions have only
// as many to remember as there were appends at once.
type sessionPool struct {
	mu   sync.Mutex
	free []partition.Session
}

const idleSessionsMax = 1024

func (s *sessionPool) take() partition.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.free) == 0 {
		return partition.Session{ID: node.NewToken(), Sequence: 1}
	}
	session := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	session.Sequence++
	return session
}

func (s *sessionPool) put(session partition.Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.free) < idleSessionsMax {
		s.free = append(s.free, session)
	}
}
