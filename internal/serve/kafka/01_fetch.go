package kafka

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Fetch v4-18. It waits for min bytes without polling, and sends large runs of batches
// straight from their files. Within a session it reads and reports only the partitions that
// have changed. A client that gives its rack is sent to a replica in that rack.

const (
	fetchSessionsFrom = 7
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
	conn      *conn
	req       *kmsg.FetchRequest
	errorCode int16
	sessionID int32

	throttleMillis int32
	// incremental says that the reply leaves out the partitions that have nothing new.
	incremental bool

	set    *fetchSet         // its session's, or own
	listed []*fetchPartition // those that it has read, in the order of the reply
	copied int               // bytes of the spans that are in memory

	// These are kept from one request to the next.
	own     *fetchSet
	topics  []fetchTopic // of own
	entries []fetchPartition
	timer   *time.Timer
	splices []splice
}

var fetchPool = sync.Pool{New: func() any { return &fetch{own: newFetchSet()} }}

func serveFetch(c *conn, h header, body []byte) error {
	req, _, err := c.begin(h, body)
	if err != nil {
		return err
	}
	f := fetchPool.Get().(*fetch)
	defer f.release()
	f.conn, f.req, f.set = c, req.(*kmsg.FetchRequest), f.own
	if session, err := c.sessions.open(c.server, f.req); err != nil {
		f.errorCode = errorCode(err)
	} else {
		f.choose(session)
		f.poll()
	}
	if c.server.broker.CheckLogin(c.ctx) != nil {
		return errDone // A client takes a refusal for final, but connects again with the password that it has.
	}

	reply := f.reply()
	f.throttleMillis = c.throttle.fetched(reply)
	buf := getBuffer(128 + 64*len(reply))
	defer buf.release()
	e := encoder{buf: buf.b}
	f.encode(&e, h, reply)
	c.end(h)
	return c.answered(c.writeSpliced(e.buf, f.splices))
}

// choose sets the partitions to read: the session's, or without one the request's.
func (f *fetch) choose(session *fetchSession) {
	if session != nil {
		f.set, f.sessionID, f.incremental = session.fetchSet, session.id, f.req.SessionEpoch != firstEpoch
		return
	}
	if isIncremental(f.req) {
		return // It has emptied its session.
	}
	f.topics = slices.Grow(f.topics, len(f.req.Topics))
	for _, t := range f.req.Topics {
		f.topics = append(f.topics, fetchTopic{name: t.Topic, id: t.TopicID})
		for i := range t.Partitions {
			f.entries = append(f.entries, fetchPartition{of: &f.topics[len(f.topics)-1], asked: askedOf(&t.Partitions[i])})
		}
	}
	for i := range f.entries {
		f.own.makeDue(&f.entries[i])
	}
}

// reply returns the partitions to report, and notes that the client has been told of them.
func (f *fetch) reply() []*fetchPartition {
	reply := f.listed[:0]
	for _, p := range f.listed {
		p.listed = false
		if news := p.tell(); news || !f.incremental {
			reply = append(reply, p)
		}
	}
	clear(f.listed[len(reply):])
	f.listed = reply
	return reply
}

func (f *fetch) release() {
	if f.set != f.own {
		f.set.settle()
		f.set.rotate()
	}
	f.dropSpans()
	f.own.reset()
	if cap(f.entries)+cap(f.topics)+cap(f.listed) > 2*pooledEntriesMax {
		return
	}
	*f = fetch{
		own: f.own, timer: f.timer,
		topics: emptied(f.topics), entries: emptied(f.entries), listed: emptied(f.listed), splices: emptied(f.splices),
	}
	fetchPool.Put(f)
}

// emptied returns s with no elements, and no references to what they held.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// dropSpans frees what the last read took. A partition with a span is always due.
func (f *fetch) dropSpans() {
	for _, p := range f.set.due {
		p.span.Release()
		p.span, p.aborted = nil, nil
	}
	if f.copied > 0 {
		f.conn.server.fetchCopies.Add(-int64(f.copied))
		f.copied = 0
	}
}

// poll reads until there is enough to answer with, or the client's time is up.
func (f *fetch) poll() {
	b := f.conn.server.broker
	if f.incremental && b.Clustered() {
		f.set.recheck(uptime())
	}
	wait := min(time.Duration(f.req.MaxWaitMillis)*time.Millisecond, f.conn.server.cfg.IdleTimeout)
	view := b.View()
	if _, enough := f.read(view, wait <= 0); enough || wait <= 0 {
		return
	}
	if f.timer == nil {
		f.timer = time.NewTimer(wait)
	} else {
		f.timer.Reset(wait)
	}
	defer f.timer.Stop()

	var check <-chan time.Time
	if in := &f.conn.in; in.charged+in.decoded > 0 {
		ticker := time.NewTicker(contendedCheck)
		defer ticker.Stop()
		check = ticker.C
	}
	loggedIn, stop := b.WhileAllowed(f.conn.ctx, acl.Read)
	defer stop()
	for last := false; ; {
		if watchedMore := f.set.settle(); !watchedMore {
			f.dropSpans() // A parked request pins no file and no memory.
			var changed <-chan struct{}
			if b.Authenticator() != nil {
				changed = view.Superseded() // Perhaps by one without the client's rights.
			}
			select {
			case <-f.set.waiter.C:
			case <-changed:
			case <-check:
				last = f.conn.in.inTheWay()
			case <-f.timer.C:
				last = true
			case <-loggedIn.Done():
				last = true
			}
		}
		view = b.View()
		size, enough := f.read(view, last)
		if enough || last {
			return
		}
		if size > 0 {
			time.Sleep(fetchGather)
		}
	}
}

// read fills in the result of every partition that is due. enough says that waiting would not help the client.
func (f *fetch) read(view *meta.View, last bool) (size int, enough bool) {
	f.conn.throttle.startWork()
	defer f.conn.throttle.stopWork()
	f.dropSpans()
	server := f.conn.server
	f.set.collect(termsOf(f.conn.ctx, view, f.req))
	server.counters.partitionsRead.Add(uint64(len(f.set.due)))
	room := min(int(f.req.MaxBytes), server.cfg.FetchBytesMax, f.conn.throttle.fetchBytesMax())
	committed := f.req.IsolationLevel == readCommitted
	var (
		resolved *fetchTopic
		topic    *meta.Topic
		topicErr error
	)
	for _, p := range f.set.due {
		if !p.listed {
			p.listed, f.listed = true, append(f.listed, p)
		}
		if p.of != resolved {
			resolved = p.of
			topic, topicErr = f.resolve(view, p.of)
		}
		limit := max(0, min(int(p.asked.bytesMax), room-size))
		if f.copied >= replyCopyBytesMax || server.fetchCopies.Load() >= serverCopyBytesMax {
			limit = 0
		}
		if p.err, p.preferred = topicErr, 0; topicErr == nil {
			p.err = f.readPartition(topic, p, partition.FetchRequest{Offset: p.asked.offset, MaxBytes: limit, AtLeastOne: size == 0, Committed: committed}, last)
		} else if p.topic != "" && errors.Is(topicErr, fault.UnknownTopicID) {
			_, deleted := view.Topic(p.topic) // Kafka goes by the name once it has learned it.
			p.err = cmp.Or(deleted, topicErr)
		}
		enough = enough || p.err != nil || p.preferred != 0
		if p.span == nil {
			continue
		}
		size += p.span.Len
		enough = enough || p.span.Next < p.ends.End(committed) // A limit cut it short.
		for _, part := range p.span.Parts {
			f.copied += len(part.Bytes)
			server.fetchCopies.Add(int64(len(part.Bytes)))
		}
	}
	return size, enough || size >= int(f.req.MinBytes) || !f.incremental && len(f.listed) == 0
}

// resolve finds a topic anew for each read, since a session outlives topics.
func (f *fetch) resolve(view *meta.View, t *fetchTopic) (*meta.Topic, error) {
	if f.req.Version >= fetchTopicIDsFrom {
		return view.TopicByID(t.id)
	}
	return f.conn.localTopic(acl.Read, t.name)
}

func (f *fetch) readPartition(topic *meta.Topic, p *fetchPartition, req partition.FetchRequest, last bool) error {
	c, b := f.conn, f.conn.server.broker
	at, err := c.partitionOf(acl.Read, topic, p.asked.index)
	if err != nil {
		return err
	}
	p.topic, p.shard = at.Topic, at.Shard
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
		err = checkEpoch(p.asked.leaderEpoch, int32(status.Term))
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
