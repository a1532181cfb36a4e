package kafka

import "github.com/twmb/franz-go/pkg/kmsg"

// encodeShareFetch returns the bytes that kmsg would, in pieces, so that long runs of batches are not copied.
// Records are never null.
func encodeShareFetch(e *encoder, h header, resp *kmsg.ShareFetchResponse) (pieces [][]byte) {
	type outsider struct {
		at      int
		batches []byte
	}
	var outsiders []outsider
	start, outside := e.begin(h), 0
	e.int32(resp.ThrottleMillis)
	e.int16(resp.ErrorCode)
	e.nullableText(resp.ErrorMessage)
	e.int32(resp.AcquisitionLockTimeoutMillis)
	e.count(len(resp.Topics))
	for _, t := range resp.Topics {
		e.buf = append(e.buf, t.TopicID[:]...)
		e.count(len(t.Partitions))
		for i := range t.Partitions {
			p := &t.Partitions[i]
			e.int32(p.Partition)
			e.int16(p.ErrorCode)
			e.nullableText(p.ErrorMessage)
			e.int16(p.AcknowledgeErrorCode)
			e.nullableText(p.AcknowledgeErrorMessage)
			e.int32(p.CurrentLeader.LeaderID)
			e.int32(p.CurrentLeader.LeaderEpoch)
			e.noTags()
			if e.count(len(p.Records)); len(e.buf)+len(p.Records) < copyBytes || len(p.Records) == 0 {
				e.buf = append(e.buf, p.Records...)
			} else {
				outsiders, outside = append(outsiders, outsider{len(e.buf), p.Records}), outside+len(p.Records)
			}
			e.count(len(p.AcquiredRecords))
			for _, r := range p.AcquiredRecords {
				e.int64(r.FirstOffset)
				e.int64(r.LastOffset)
				e.int16(r.DeliveryCount)
				e.noTags()
			}
			e.noTags()
		}
		e.noTags()
	}
	e.count(len(resp.NodeEndpoints))
	for _, n := range resp.NodeEndpoints {
		e.int32(n.NodeID)
		e.text(n.Host)
		e.int32(n.Port)
		e.nullableText(n.Rack)
		e.noTags()
	}
	e.noTags()
	e.end(start, outside)

	for _, o := range outsiders {
		pieces, start = append(pieces, e.buf[start:o.at], o.batches), o.at
	}
	return append(pieces, e.buf[start:])
}
