package kafka

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// Fetch v4-18. It waits for min bytes without polling, and sends large runs of batches
// straight from their files. It makes no fetch sessions, so each request names all its
// partitions. A client that gives its rack is sent to a replica in that rack.

const (
	fetchTopicIDsFrom = 13
	readCommitted     = 1

	// Short runs of batches are copied to memory. One reply copies at most replyCopyBytesMax,
	// and only up to its first batch while all replies together hold serverCopyBytesMax.
	replyCopyBytesMax  = 4 << 20
	serverCopyBytesMax = 64 << 20

	// fetchGather spaces the reads of a fetch that has some bytes and waits for more.
	fetchGather = 2 * time.Millisecond
)

// fetch is one request and its results.
type fetch struct {
	conn       *conn
	req        *kmsg.FetchRequest
	errorCode  int16
	partitions []fetchPartition // of all the topics, in order
	copied     int              // bytes of the spans that are in memory

	// These are kept from one request to the next.
	waiter  *partition.Waiter
	timer   *time.Timer
	splices []splice
}

type fetchPartition struct {
	asked *kmsg.FetchRequestTopicPartition
	topic *meta.Topic // nil if err says why there is none

	machine   *partition.Partition
	err       error
	ends      partition.Ends
	span      *segment.Span
	aborted   []txnindex.Entry
	preferred shard.NodeID // the replica to read from instead, or zero
}

var fetchPool = sync.Pool{New: func() any { return &fetch{waiter: partition.NewWaiter()} }}

func serveFetch(c *conn, h header, body []byte) error {
	req, _, err := c.begin(h, body)
	if err != nil {
		return err
	}
	f := fetchPool.Get().(*fetch)
	defer f.release()
	f.conn, f.req = c, req.(*kmsg.FetchRequest)
	if f.req.Version >= 7 && f.req.SessionEpoch != 0 && f.req.SessionEpoch != -1 {
		f.errorCode, f.req.Topics = fault.UnknownFetchSession.Kafka(), nil
	} else {
		f.resolve()
		f.poll()
	}
	if c.server.broker.CheckLogin(c.ctx) != nil {
		return errDone // A client takes a refusal for final, but connects again with the password that it has.
	}

	buf := getBuffer(64 + 64*len(f.req.Topics) + 48*len(f.partitions))
	defer buf.release()
	e := encoder{buf: buf.b}
	f.encode(&e, h)
	c.end(h)
	return c.answered(c.writeSpliced(e.buf, f.splices))
}

func (f *fetch) release() {
	f.dropSpans()
	if cap(f.partitions) > pooledEntriesMax {
		return
	}
	clear(f.partitions)
	clear(f.splices)
	*f = fetch{partitions: f.partitions[:0], splices: f.splices[:0], waiter: f.waiter, timer: f.timer}
	fetchPool.Put(f)
}

func (f *fetch) dropSpans() {
	for i := range f.partitions {
		p := &f.partitions[i]
		p.span.Release()
		p.span, p.aborted = nil, nil
	}
	if f.copied > 0 {
		f.conn.server.fetchCopies.Add(-int64(f.copied))
		f.copied = 0
	}
}

func (f *fetch) resolve() {
	for i := range f.req.Topics {
		asked := &f.req.Topics[i]
		var topic *meta.Topic
		var err error
		if f.req.Version >= fetchTopicIDsFrom {
			topic, err = f.conn.server.broker.View().TopicByID(asked.TopicID)
		} else {
			topic, err = f.conn.localTopic(acl.Read, asked.Topic)
		}
		for j := range asked.Partitions {
			f.partitions = append(f.partitions, fetchPartition{asked: &asked.Partitions[j], topic: topic, err: err})
		}
	}
}

// poll reads until there is enough to answer with, or the client's time is up.
func (f *fetch) poll() {
	wait := min(time.Duration(f.req.MaxWaitMillis)*time.Millisecond, f.conn.server.cfg.IdleTimeout)
	if _, enough := f.read(wait <= 0); enough || wait <= 0 {
		return
	}
	if f.timer == nil {
		f.timer = time.NewTimer(wait)
	} else {
		f.timer.Reset(wait)
	}
	defer f.timer.Stop()
	defer f.waiter.Stop()
	moved := false
	for i := range f.partitions {
		p := &f.partitions[i]
		f.waiter.Watch(p.machine)
		moved = moved || p.machine.Ends() != p.ends
	}

	var check <-chan time.Time
	if in := &f.conn.in; in.charged+in.decoded > 0 {
		ticker := time.NewTicker(contendedCheck)
		defer ticker.Stop()
		check = ticker.C
	}

	allowed, stop := f.whileAllowed()
	defer stop()
	for last := false; ; moved = false {
		if !moved {
			f.dropSpans() // A parked request pins no file and no memory.
			select {
			case <-f.waiter.C:
			case <-check:
				last = f.conn.in.inTheWay()
			case <-f.timer.C:
				last = true
			case <-allowed.Done():
				last = true
			}
		}
		size, enough := f.read(last)
		if enough || last {
			return
		}
		if size > 0 {
			time.Sleep(fetchGather)
		}
	}
}

// whileAllowed returns a context that ends with the connection's, or with the right to read one of the topics.
func (f *fetch) whileAllowed() (context.Context, context.CancelFunc) {
	b := f.conn.server.broker
	var topics []acl.Resource
	if b.Authenticator() != nil {
		for i, p := range f.partitions {
			if i == 0 || p.topic != f.partitions[i-1].topic {
				topics = append(topics, acl.Topic(p.topic.Name))
			}
		}
	}
	return b.WhileAllowed(f.conn.ctx, acl.Read, topics...)
}

// read fills in every partition's result. enough says that waiting would not help the client.
func (f *fetch) read(last bool) (size int, enough bool) {
	f.dropSpans()
	server := f.conn.server
	room := min(int(f.req.MaxBytes), server.cfg.FetchBytesMax)
	committed := f.req.IsolationLevel == readCommitted
	for i := range f.partitions {
		p := &f.partitions[i]
		limit := max(0, min(int(p.asked.PartitionMaxBytes), room-size))
		if f.copied >= replyCopyBytesMax || server.fetchCopies.Load() >= serverCopyBytesMax {
			limit = 0
		}
		if p.topic != nil {
			p.err = f.readPartition(p, partition.FetchRequest{Offset: p.asked.FetchOffset, MaxBytes: limit, AtLeastOne: size == 0, Committed: committed}, last)
		}
		enough = enough || p.err != nil || p.preferred != 0
		if p.span == nil || p.span.Len == 0 {
			continue
		}
		size += p.span.Len
		enough = enough || p.span.Next < p.ends.End(committed) // A limit cut it short.
		for _, part := range p.span.Parts {
			f.copied += len(part.Bytes)
			server.fetchCopies.Add(int64(len(part.Bytes)))
		}
	}
	return size, enough || size >= int(f.req.MinBytes) || len(f.partitions) == 0
}

func (f *fetch) readPartition(p *fetchPartition, req partition.FetchRequest, last bool) error {
	c, b := f.conn, f.conn.server.broker
	at, err := c.partitionOf(acl.Read, p.topic, p.asked.Partition)
	if err != nil {
		return err
	}
	var status shard.Status
	if f.req.Rack == "" {
		p.machine, status, err = b.Leading(c.ctx, acl.Read, at)
	} else {
		var replica shard.Replica
		if p.machine, replica, err = b.Following(c.ctx, acl.Read, at); err == nil {
			status = replica.Status()
			if !status.Leading && (status.Err != nil || b.Leader(at.Shard).Node == 0) {
				err = fault.New(fault.NotLeader, "this replica of %s is not following a leader", at)
			}
		}
	}
	if err == nil {
		err = checkEpoch(p.asked.CurrentLeaderEpoch, int32(status.Term))
	}
	if err != nil {
		return err
	}

	if status.Leading && f.req.Rack != "" {
		if p.ends = p.machine.Ends(); req.Offset >= p.ends.Start && req.Offset <= p.ends.Next {
			if p.preferred = f.nearest(at.Shard); p.preferred != 0 {
				return nil
			}
		}
	}
	result, err := p.machine.Fetch(req)
	p.ends, p.span, p.aborted = result.Ends, result.Data, result.Aborted
	if !status.Leading && errors.Is(err, fault.OffsetOutOfRange) && req.Offset > p.ends.Next {
		// The offset may be one that this replica has yet to apply. Only the leader can tell.
		if last {
			return fault.New(fault.NotLeader, "this replica of %s has not reached offset %d", at, req.Offset)
		}
		return nil
	}
	return err
}

// nearest returns a replica in the client's rack that keeps up, unless this node is in that rack.
func (f *fetch) nearest(id shard.ID) shard.NodeID {
	b := f.conn.server.broker
	view := b.View()
	inRack := func(node shard.NodeID) bool {
		n := view.Nodes[node]
		return n != nil && n.Rack == f.req.Rack && b.Alive(node) && (node == b.NodeID() || n.Kafka[f.conn.listener] != "")
	}
	if inRack(b.NodeID()) {
		return 0
	}
	var near []shard.NodeID
	for _, node := range readableReplicas(view, b.Leader(id)) {
		if inRack(node) {
			near = append(near, node)
		}
	}
	if len(near) == 0 {
		return 0
	}
	return near[int(id)%len(near)] // A rack's replicas share the partitions.
}
