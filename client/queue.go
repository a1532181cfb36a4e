package client

import (
	"context"

	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

const (
	// queuedBytesMax is how much a client holds for AppendAsync before that blocks.
	queuedBytesMax = 32 << 20
	// requestBytes is the size past which waiting appends are not joined into one request.
	requestBytes = 1 << 20
	// pendingBytes is what an append costs apart from its records.
	pendingBytes = 256
)

type logID struct {
	topic string
	index int32
}

// queue holds one log's asynchronous appends. It exists, with one goroutine, only while
// there are some. Order is kept by having one request in flight, and speed by joining
// all that has gathered meanwhile into the next.
type queue struct {
	waiting []*pending
	newest  *pending
}

type pending struct {
	report  func([]record.Result, error)
	done    chan struct{} // closed once report has returned
	log     *remoteLog
	records []record.Record
	size    int
}

func (p *pending) complete(results []record.Result, err error) {
	p.records = nil
	p.report(results, err)
	close(p.done)
}

// joins reports whether p and other can share a request. An empty append goes alone, so that it is refused.
func (p *pending) joins(other *pending) bool {
	return p.log.writer == other.log.writer && len(p.records) > 0 && len(other.records) > 0
}

func (l *remoteLog) id() logID { return logID{l.topic.id, l.index} }

func (l *remoteLog) AppendAsync(records []record.Record, report func([]record.Result, error)) {
	p := &pending{report: report, done: make(chan struct{}), log: l, records: record.Clone(records), size: pendingBytes}
	for i := range records {
		p.size += protoconv.Size(&records[i])
	}
	c := l.topic.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.queued >= queuedBytesMax && !c.closed {
		c.room.Wait()
	}
	if c.closed {
		p.complete(nil, apiclient.ErrClosed)
		return
	}
	q := c.queues[l.id()]
	if q == nil {
		q = new(queue)
		c.queues[l.id()] = q
		c.background.Go(func() { c.drain(l.id(), q) })
	}
	q.waiting, q.newest, c.queued = append(q.waiting, p), p, c.queued+p.size
}

// awaitQueued returns once the log's asynchronous appends so far have ended, well or not.
func (l *remoteLog) awaitQueued(ctx context.Context) error {
	c := l.topic.client
	c.mu.Lock()
	var newest []*pending
	if q := c.queues[l.id()]; q != nil {
		newest = append(newest, q.newest)
	}
	c.mu.Unlock()
	return awaitAll(ctx, newest)
}

// awaitQueued waits for the asynchronous appends to every partition, since only the server knows where a record goes.
func (t *remoteTopic) awaitQueued(ctx context.Context) error {
	c := t.client
	c.mu.Lock()
	var newest []*pending
	for id, q := range c.queues {
		if id.topic == t.id {
			newest = append(newest, q.newest)
		}
	}
	c.mu.Unlock()
	return awaitAll(ctx, newest)
}

func awaitAll(ctx context.Context, appends []*pending) error {
	for _, p := range appends {
		select {
		case <-p.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (c *remote) drain(id logID, q *queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(q.waiting) > 0 {
		n, size := 1, q.waiting[0].size
		for ; n < len(q.waiting) && q.waiting[0].joins(q.waiting[n]) && size+q.waiting[n].size <= requestBytes; n++ {
			size += q.waiting[n].size
		}
		batch := q.waiting[:n]
		q.waiting = q.waiting[n:]
		c.mu.Unlock()
		sendJoined(batch)
		c.mu.Lock()
		c.queued -= size
		c.room.Broadcast()
	}
	delete(c.queues, id)
}

// sendJoined sends appends as one. If a record is refused, nothing was stored, and halves
// are sent until only the append that holds it fails.
func sendJoined(batch []*pending) {
	records := batch[0].records
	for _, p := range batch[1:] {
		records = append(records, p.records...)
	}
	results, err := batch[0].log.send(context.Background(), nil, records)
	if class := fault.CodeOf(err).Class(); len(batch) > 1 && (class == fault.ClassInvalid || class == fault.ClassTooLarge) {
		sendJoined(batch[:len(batch)/2])
		sendJoined(batch[len(batch)/2:])
		return
	}
	for _, p := range batch {
		var own []record.Result
		if n := len(p.records); err == nil {
			own, results = results[:n:n], results[n:]
		}
		p.complete(own, err)
	}
}
