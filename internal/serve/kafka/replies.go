package kafka

import (
	"sync"
)

// A connection stops reading while it has this many Produce requests, or partitions of
// them, unanswered.
const (
	pipelinedRequestsMax   = 64
	pipelinedPartitionsMax = 16384
)

// replyQueue holds a connection's unanswered Produce requests, oldest first.
type replyQueue struct {
	mu         sync.Mutex
	changed    sync.Cond // the counts have fallen
	head, tail *produce
	requests   int // in the list, or on their way to the socket
	partitions int
	flushing   bool // a goroutine is writing replies, and will look at head again
}

// enqueue adds p, once there is room, before any of it is proposed.
func (c *conn) enqueue(p *produce) {
	q := &c.replies
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.requests >= pipelinedRequestsMax || q.partitions >= pipelinedPartitionsMax {
		if c.proposed {
			q.mu.Unlock()
			c.commit()
			q.mu.Lock()
			continue
		}
		q.changed.Wait()
	}
	if q.head == nil {
		q.head = p
	} else {
		q.tail.next = p
	}
	q.tail = p
	q.requests++
	q.partitions += len(p.partitions)
}

// commit tells the driver of the connection's proposals. The reader calls it before anything
// that may block, so that all the requests of one read share a sync.
func (c *conn) commit() {
	if !c.proposed {
		return
	}
	c.proposed = false
	q := &c.replies
	q.mu.Lock()
	alone := q.requests == 1
	q.mu.Unlock()
	// Under TLS a read brings one request however many have come, so a pause would gather none.
	if now := uptime(); c.socket != nil && c.pacer.committed(now, c.records, !alone) {
		c.readAfter = now + pacePause
	}
	c.records = 0
	// A client with one request out is probably waiting for it, so this goroutine has nothing
	// better to do than run the commit. One that pipelines has more to be read meanwhile.
	if alone && len(c.in.unread()) == 0 {
		c.server.broker.Commit()
	} else {
		c.server.broker.Dispatch()
	}
}

// settle returns once every Produce so far has been answered.
func (c *conn) settle() {
	c.commit()
	q := &c.replies
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.requests > 0 {
		q.changed.Wait()
	}
}

// finished says that p has all its results. It may run on the driver's goroutine.
func (c *conn) finished(p *produce) {
	q := &c.replies
	q.mu.Lock()
	p.done = true
	if q.flushing || q.head != p {
		q.mu.Unlock()
		return
	}
	q.flushing = true
	alone := p.next == nil
	q.mu.Unlock()

	// The requests behind p are likely to finish in the same commit. By the time that a
	// new goroutine runs they have, and their replies share one write.
	if alone && c.socket != nil {
		c.flush(false)
	} else {
		go c.flush(true)
	}
}

// flush writes the replies that are ready. The caller has set flushing.
func (c *conn) flush(mayBlock bool) {
	q := &c.replies
	for first := true; ; first = false {
		q.mu.Lock()
		ready := q.head
		if ready == nil || !ready.done {
			q.flushing = false
			q.mu.Unlock()
			return
		}
		if !first && !mayBlock { // A client must not keep the driver's goroutine by sending more.
			q.mu.Unlock()
			go c.flush(true)
			return
		}
		requests, partitions := 0, 0
		for ; q.head != nil && q.head.done; q.head = q.head.next {
			requests++
			partitions += len(q.head.partitions)
		}
		q.mu.Unlock()

		buf := getBuffer(requests*64 + partitions*48)
		refused := c.encodeReplies(buf, ready, requests)
		rest := buf.b
		if !mayBlock {
			rest = rest[c.tryWrite(rest, false):]
			if len(rest) > 0 || refused != nil {
				go func(rest []byte) {
					c.deliver(buf, rest, refused, requests, partitions)
					c.flush(true)
				}(rest)
				return
			}
		}
		c.deliver(buf, rest, refused, requests, partitions)
	}
}

// encodeReplies appends the replies to n requests from p on, and frees the requests.
// It returns the first error that a client which asked for no reply cannot be told of.
func (c *conn) encodeReplies(buf *buffer, p *produce, n int) (refused error) {
	e := encoder{buf: buf.b}
	for range n {
		if p.acks != 0 {
			p.encode(&e)
		} else if refused == nil {
			refused = p.firstError()
		}
		c.server.observe(p.header.api, p.arrived)
		next := p.next
		p.release()
		p = next
	}
	buf.b = e.buf
	return refused
}

// deliver writes rest, which ends buf, and takes its requests off the queue's counts.
func (c *conn) deliver(buf *buffer, rest []byte, refused error, requests, partitions int) {
	if len(rest) > 0 {
		if err := c.write(rest); err != nil {
			c.report(err)
			c.abort()
		}
	}
	buf.release()
	if refused != nil {
		// As in Kafka, closing is how a producer with acks=0 learns to refresh its metadata.
		c.drop(refused)
		c.abort()
	}
	q := &c.replies
	q.mu.Lock()
	q.requests -= requests
	q.partitions -= partitions
	q.mu.Unlock()
	q.changed.Signal()
}
