package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A load sends ready-made Produce requests with acks=all, so that the client costs almost
// nothing. In a cluster it needs a connection for each partition.
type load struct {
	partitions  int // Of the topic.
	perRequest  int // Partitions in each request; divides partitions.
	connections int
	inFlight    int // Requests on each connection.
	records     int // In each batch.
	valueBytes  int
}

// payload returns n bytes that do not compress, and are the same on each call.
func payload(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It cannot fail.
	return b
}

// encodeBatch returns an uncompressed record batch without a producer ID.
func encodeBatch(records int, value []byte) []byte {
	now := time.Now().UnixMilli()
	b := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: now, MaxTimestamp: now, LastOffsetDelta: int32(records - 1), NumRecords: int32(records),
	}
	for i := range records {
		r := kmsg.Record{OffsetDelta: int32(i), Value: value}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

// requests returns frames that between them write one batch to each partition.
func (l load) requests(topic string) [][]byte {
	batch := encodeBatch(l.records, payload(l.valueBytes))
	var frames [][]byte
	for first := 0; first < l.partitions; first += l.perRequest {
		req := kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic}}}
		for p := first; p < first+l.perRequest; p++ {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(p), Records: batch})
		}
		frames = append(frames, frameOf(&req))
	}
	return frames
}

// A loadConn is one connection of a load.
type loadConn struct {
	load
	*rawConn
	frames [][]byte
	next   int // The frame to send.
	stride int
}

func (l load) connect(t *Trial, topic string) ([]*loadConn, error) {
	leaders, err := t.leaders(topic)
	if err != nil {
		return nil, err
	}
	frames := l.requests(topic)
	conns := make([]*loadConn, l.connections)
	for i := range conns {
		conn, err := t.dialNode(leaders[i%l.partitions])
		if err != nil {
			return nil, err
		}
		conns[i] = &loadConn{load: l, rawConn: conn, frames: frames, next: i, stride: l.connections}
	}
	return conns, nil
}

// pump keeps the connection full while more returns true, and returns how many
// records were acknowledged.
func (c *loadConn) pump(more func() bool) (int64, error) {
	var acked int64
	for pending := 0; ; pending-- {
		for ; pending < c.inFlight && more(); pending++ {
			if _, err := c.Write(c.frames[c.next%len(c.frames)]); err != nil {
				return acked, err
			}
			c.next += c.stride
		}
		if pending == 0 {
			return acked, nil
		}
		if err := c.readReply(); err != nil {
			return acked, err
		}
		acked += int64(c.records * c.perRequest)
	}
}

func (c *loadConn) readReply() error {
	reply, err := c.readFrame()
	if err != nil {
		return err
	}
	r := kbin.Reader{Src: reply}
	r.Span(8) // The correlation ID and the count of topics.
	r.UnsafeString()
	if got := int(r.Int32()); got != c.perRequest {
		return fmt.Errorf("a reply answers %d partitions of %d", got, c.perRequest)
	}
	for range c.perRequest {
		partition := r.Int32()
		if err := kerr.ErrorForCode(r.Int16()); err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
		r.Span(24) // Three offsets and times.
	}
	return r.Complete()
}

// measure runs the load for the trial's duration, and returns the records acknowledged.
func (l load) measure(t *Trial, topic string) (acked int64, err error) {
	conns, err := l.connect(t, topic)
	if err != nil {
		return 0, err
	}
	err = t.Measure(func(until time.Time) (int64, error) {
		acked, err = inParallel(len(conns), func(i int) (int64, error) {
			return conns[i].pump(func() bool { return time.Now().Before(until) })
		})
		return acked, err
	})
	return acked, err
}

// fill writes about bytes of values, and returns how many records that took.
func (l load) fill(t *Trial, topic string, bytes int) (int64, error) {
	conns, err := l.connect(t, topic)
	if err != nil {
		return 0, err
	}
	return inParallel(len(conns), func(i int) (int64, error) {
		left := bytes / (l.connections * l.perRequest * l.records * l.valueBytes)
		return conns[i].pump(func() bool { left--; return left >= 0 })
	})
}

// run measures the load on a new topic.
func (l load) run(t *Trial) error {
	topic, err := t.Topic(l.partitions)
	if err != nil {
		return err
	}
	acked, err := l.measure(t, topic)
	if err != nil {
		return err
	}
	return t.ExpectStored(topic, l.partitions, acked)
}
