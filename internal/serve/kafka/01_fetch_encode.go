package kafka

import "github.com/oncelog/oncelog/internal/base/fault"

// encode appends the reply without its batches, and lists in f.splices where they belong.
// It writes the bytes that kmsg would.
func (f *fetch) encode(e *encoder, h header, reply []*fetchPartition) {
	start, outside := e.begin(h), 0
	e.int32(f.throttleMillis)
	if h.version >= fetchSessionsFrom {
		e.int16(f.errorCode)
		e.int32(f.sessionID)
	}
	topics := 0
	for rest := reply; len(rest) > 0; rest = rest[ofOneTopic(rest):] {
		topics++
	}
	e.count(topics)
	for len(reply) > 0 {
		if t := reply[0].of; h.version >= fetchTopicIDsFrom {
			e.buf = append(e.buf, t.id[:]...)
		} else {
			e.text(t.name)
		}
		n := ofOneTopic(reply)
		e.count(n)
		for _, p := range reply[:n] {
			outside += f.encodePartition(e, p, h.version)
		}
		reply = reply[n:]
		e.noTags()
	}
	e.noTags()
	e.end(start, outside)
}

// ofOneTopic counts the partitions at the start of list that share a topic.
func ofOneTopic(list []*fetchPartition) (n int) {
	for n < len(list) && list[n].of == list[0].of {
		n++
	}
	return n
}

// encodePartition returns the size of the batches that it left out.
func (f *fetch) encodePartition(e *encoder, p *fetchPartition, version int16) (size int) {
	if p.err == nil && p.span != nil {
		size = p.span.Len
	}
	e.int32(p.asked.index)
	e.int16(f.partitionCode(p))
	e.int64(p.told.high)
	e.int64(p.told.stable)
	if version >= 5 {
		e.int64(p.told.start)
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
	if fault.CodeOf(p.err) == fault.Damaged {
		placed := f.conn.server.broker.View().Shards.Get(p.shard)
		if placed != nil && len(placed.Replicas) == 1 {
			return fault.InvalidRecord.Kafka()
		}
	}
	return errorCode(p.err)
}
