package kafka

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// Produce v3-13. The handler proposes each partition's batch and returns to reading; the
// reply leaves when the last is durable. acks=1 waits as acks=all does, and acks=0 gets no
// reply. Decoding and encoding are by hand, and allocate nothing. produce_join.go has what
// v12 adds for transactions, and v13 names topics by their IDs.

const (
	// These bound what a request keeps until it is answered.
	produceEntriesMax   = 65536 // topics and partitions together
	produceNameBytesMax = 1 << 20
	// pooledEntriesMax keeps a huge request's slices from being reused.
	pooledEntriesMax = 4096

	produceZstdFrom      = 7
	produceAbortableFrom = 11
	produceJoinsFrom     = 12
	produceTopicIDsFrom  = 13
)

// produce is one request, from its decoding to its reply.
type produce struct {
	conn      *conn
	header    header
	arrived   time.Duration
	acks      int16
	txnID     []byte // nil if null; aliases the frame
	abortable bool   // It is part of a transaction, and its version knows TRANSACTION_ABORTABLE.
	joinErr   error  // why a partition could not be added to the transaction

	badRecords, reasons int // in the reply so far

	topics     []produceTopic
	partitions []producePartition // of all the topics, in order
	waiting    atomic.Int32       // partitions without a result, and one for the handler

	next *produce // guarded by the queue's mutex
	done bool     // likewise
}

type produceTopic struct {
	given      []byte // its name or its ID; aliases the frame
	id         meta.UUID
	name       string
	partitions int
}

// producePartition is also the completion of its own proposal.
type producePartition struct {
	request *produce
	topic   string
	index   int32
	records []byte // aliases the frame
	stream  stream

	err                     error
	base, appendTime, start int64
}

var producePool = sync.Pool{New: func() any { return new(produce) }}

func (p *produce) release() {
	if cap(p.topics)+cap(p.partitions) > pooledEntriesMax {
		return
	}
	clear(p.topics)
	clear(p.partitions)
	*p = produce{topics: p.topics[:0], partitions: p.partitions[:0]}
	producePool.Put(p)
}

func serveProduce(c *conn, h header, body []byte) error {
	p := producePool.Get().(*produce)
	h.clientID = nil
	p.conn, p.header, p.arrived = c, h, c.in.arrived
	if err := p.decode(body); err != nil {
		p.release()
		return err
	}
	p.waiting.Store(int32(len(p.partitions)) + 1)
	c.enqueue(p)
	p.proposeAll()
	return nil
}

func (p *produce) byID() bool { return p.header.version >= produceTopicIDsFrom }

// decode checks the whole frame before any of it is acted on.
func (p *produce) decode(body []byte) error {
	d := decoder{Reader: kbin.Reader{Src: body}, flexible: p.header.flexible()}
	p.txnID = d.text()
	p.abortable = p.txnID != nil && p.header.version >= produceAbortableFrom
	p.acks = d.Int16()
	d.Int32() // The timeout: a commit ends by itself, with a result or with lost leadership.
	nameBytes := 0
	for topics := d.count(); topics > 0 && d.Ok(); topics-- {
		var t produceTopic
		if p.byID() {
			t.given = d.Span(len(t.id))
			copy(t.id[:], t.given)
		} else {
			t.given = d.text()
		}
		t.partitions = d.count()
		nameBytes += len(t.given)
		if len(p.topics)+len(p.partitions)+t.partitions >= produceEntriesMax || nameBytes > produceNameBytesMax {
			return fmt.Errorf("it lists over %d topics and partitions, or over %d bytes of names", produceEntriesMax, produceNameBytesMax)
		}
		if t.given == nil {
			return errMalformed
		}
		p.topics = append(p.topics, t)
		for range t.partitions {
			p.partitions = append(p.partitions, producePartition{request: p, index: d.Int32(), records: d.bytes()})
			d.skipTags()
		}
		d.skipTags()
	}
	if d.skipTags(); !d.Ok() {
		return errMalformed
	}
	return nil
}

var errProducePanic = fault.New(fault.Internal, "the server failed while it handled this request")

func (p *produce) proposeAll() {
	c := p.conn
	c.proposed = true
	next := 0
	defer func() {
		for ; next < len(p.partitions); next++ { // Only after a panic.
			p.partitions[next].Complete(nil, errProducePanic)
		}
		p.txnID = nil
		p.arrive()
	}()

	refusal := p.refusal()
	for i := range p.topics {
		t := &p.topics[i]
		topic, err := p.findTopic(t)
		if err == nil {
			t.name = topic.Name
		} else if !p.byID() {
			t.name = string(t.given)
		}
		err = cmp.Or(refusal, err)
		for end := next + t.partitions; next < end; next++ {
			part := &p.partitions[next]
			records := part.records
			var place partition.Place
			part.stream, place = c.unstored.sent(t.given, part.index, records, p.arrived)
			machine, err := (*partition.Partition)(nil), err
			if err == nil {
				machine, err = p.admit(topic, part.index, records)
			}
			if producer, ok := p.joiner(records); ok && err == nil {
				// Each of its transactions starts at sequence 0, in every partition.
				place, err = partition.Behind, p.join(machine, producer)
			}
			if part.topic, part.records = t.name, nil; err != nil {
				part.Complete(nil, err)
			} else {
				machine.ProduceAt(c.ctx, records, place, part)
			}
		}
		t.given = nil
	}
}

// findTopic leaves the check of the right to admit, unless the topic is unknown.
func (p *produce) findTopic(t *produceTopic) (*meta.Topic, error) {
	view := p.conn.server.broker.View()
	if p.byID() {
		return view.TopicByID(t.id)
	}
	if topic := view.Topics.Get(string(t.given)); topic != nil {
		return topic, nil
	}
	return p.conn.localTopic(acl.Write, string(t.given))
}

// refusal returns what is wrong with the request as a whole.
func (p *produce) refusal() error {
	if p.acks < -1 || p.acks > 1 {
		return fault.New(fault.InvalidAcks, "acks is %d, and must be 0, 1 or -1 (all)", p.acks)
	}
	if p.txnID != nil {
		return p.conn.server.broker.Authorize(p.conn.ctx, acl.Write, acl.Txn(string(p.txnID)))
	}
	return nil
}

// admit finds a batch's partition, and applies the rules that depend on the request around it.
func (p *produce) admit(topic *meta.Topic, index int32, records []byte) (*partition.Partition, error) {
	machine, _, err := p.conn.leading(acl.Write, topic, index)
	if p.byID() && fault.CodeOf(err) == fault.TopicDenied {
		return nil, fault.New(fault.TopicDenied, "the topic with the ID %s may not be written to", topic.ID) // Its name stays unsaid.
	}
	if err != nil || batch.CheckHeader(records) != nil { // The partition says what is wrong with the header.
		return machine, err
	}
	switch b := batch.Batch(records); {
	case b.Size() > len(records): // The frame is whole, so sending it again cannot help.
		return nil, fault.New(fault.InvalidRecord, "the batch is cut short: %d of %d bytes", len(records), b.Size())
	case b.Transactional() && p.txnID == nil:
		return nil, fault.New(fault.TxnDenied, "the batch is transactional, and its request has no transactional ID")
	case b.Codec() == batch.Zstd && p.header.version < produceZstdFrom:
		return nil, fault.New(fault.UnsupportedCompression, "zstd needs Produce v%d, and this request is v%d", produceZstdFrom, p.header.version)
	}
	p.conn.records += int(batch.Batch(records).Count())
	return machine, nil
}

// Complete implements shard.Completion.
func (part *producePartition) Complete(reply any, err error) {
	if part.err = err; err != nil {
		_ = part.request.conn.server.broker.CountRefusal(part.topic, err)
		if part.err = part.request.keepBadRecords(err); part.request.abortable {
			part.err = asAbortable(part.err)
		}
		part.base, part.appendTime, part.start = -1, -1, -1
	} else {
		stored := reply.(*partition.AppendReply)
		part.base, part.appendTime, part.start = stored.Base, stored.AppendTime, stored.Start
		part.request.conn.unstored.stored(part.stream)
	}
	part.request.arrive()
}

func (p *produce) arrive() {
	if p.waiting.Add(-1) == 0 {
		p.conn.finished(p)
	}
}

// firstError returns the first refusal, with its partition.
func (p *produce) firstError() error {
	rest := p.partitions
	for _, t := range p.topics {
		for _, part := range rest[:t.partitions] {
			if part.err != nil {
				return fmt.Errorf("a Produce with acks=0 to %.260s failed: %w", broker.Partition{Topic: t.name, Index: part.index}, part.err)
			}
		}
		rest = rest[t.partitions:]
	}
	return nil
}

func (p *produce) encode(e *encoder) {
	start, version := e.begin(p.header), p.header.version
	e.count(len(p.topics))
	rest := p.partitions
	for _, t := range p.topics {
		if p.byID() {
			e.buf = append(e.buf, t.id[:]...)
		} else {
			e.text(t.name)
		}
		e.count(t.partitions)
		for i := range rest[:t.partitions] {
			part := &rest[i]
			e.int32(part.index)
			e.int16(errorCode(part.err))
			e.int64(part.base)
			e.int64(part.appendTime)
			if version >= 5 {
				e.int64(part.start)
			}
			if version >= 8 {
				e.recordErrors(part.err)
				e.nullableText(errorMessage(part.err))
			}
			e.noTags()
		}
		rest = rest[t.partitions:]
		e.noTags()
	}
	e.int32(p.conn.throttle.millis())
	e.noTags()
	e.end(start, 0)
}
