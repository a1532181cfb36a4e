package kafka

import "github.com/oncelog/oncelog/internal/base/fault"

// encode appends the reply without its batches, and lists in f.splices where they belong.
// It writes the bytes that kmsg would.
func (f *fetch) encode(e *encoder, h header) {
	start, outside := e.begin(h), 0
	e.int32(0) // No throttling.
	if h.version >= 7 {
		e.int16(f.errorCode)
		e.int32(0) // No session.
	}
	e.count(len(f.req.Topics))
	rest := f.partitions
	for i := range f.req.Topics {
		t := &f.req.Topics[i]
		if h.version >= fetchTopicIDsFrom {
			e.buf = append(e.buf, t.TopicID[:]...)
		} else {
			e.text(t.Topic)
		}
		e.count(len(t.Partitions))
		for j := range t.Partitions {
			outside += f.encodePartition(e, &rest[j], h.version)
		}
		rest = rest[len(t.Partitions):]
		e.noTags()
	}
	e.noTags()
	e.end(start, outside)
}

// encodePartition returns the size of the batches that it left out.
func (f *fetch) encodePartition(e *encoder, p *fetchPartition, version int16) (size int) {
	high, stable, logStart := p.ends.High, p.ends.Stable, p.ends.Start
	if p.err != nil {
		high, stable, logStart = -1, -1, -1
	} else if p.span != nil {
		size = p.span.Len
	}
	e.int32(p.asked.Partition)
	e.int16(f.partitionCode(p))
	e.int64(high)
	e.int64(stable)
	if version >= 5 {
		e.int64(logStart)
	}

	if f.req.IsolationLevel == readCommitted && p.err == nil {
		e.count(len(p.aborted))
		for _, txn := range p.aborted {
			e.int64(txn.ProducerID)
			e.int64(txn.FirstOffset)
			e.noTags()
		}
	} else {
		e.count(-1)
	}
	if version >= 11 {
		e.int32(nodeOrNone(p.preferred))
	}

	e.count(size) // Never null, which some clients cannot read.
	if size > 0 {
		f.splices = append(f.splices, splice{at: len(e.buf), span: p.span})
	}
	e.noTags()
	return size
}

// partitionCode tells a consumer of damage that no other replica can make good. Clients retry a
// storage error in silence, and franz-go does that with CORRUPT_MESSAGE too.
func (f *fetch) partitionCode(p *fetchPartition) int16 {
	if fault.CodeOf(p.err) == fault.Damaged && p.topic != nil {
		placed := f.conn.server.broker.View().Shards.Get(p.topic.Partitions[p.asked.Partition])
		if placed != nil && len(placed.Replicas) == 1 {
			return fault.InvalidRecord.Kafka()
		}
	}
	return errorCode(p.err)
}
