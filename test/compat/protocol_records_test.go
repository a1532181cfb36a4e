package compat

import "github.com/twmb/franz-go/pkg/kmsg"

func caseRecordErrors(s *session) {
	topic := s.topic(1, "cleanup.policy=compact")
	refused := func(b batch) string {
		p := call(s, produceRequest(topic, 0, b.bytes())).Topics[0].Partitions[0]
		indexes := []int32{}
		for _, r := range p.ErrorRecords {
			indexes = append(indexes, r.RelativeOffset)
			if r.ErrorMessage == nil {
				s.t.Errorf("%s gives no reason for record %d", s.last, r.RelativeOffset)
			}
		}
		return words(code(p.ErrorCode), "records", indexes)
	}
	tomorrow := sinceBase() + 24*3600_000
	for v := int16(8); v <= versions[kmsg.Produce].max; v++ {
		s.at(kmsg.Produce, v, func() {
			for _, codec := range []string{"none", "zstd"} {
				s.note("two without a key", refused(newBatch("a=1", "b", "c=1", "d").compressed(codec)))
				s.note("one from the future", refused(newBatch("a=1", "b=1", "c=1").at(0, tomorrow, 0).compressed(codec)))
				s.note("one of each", refused(newBatch("a", "b=1", "c=1").at(0, 0, tomorrow).compressed(codec)))
			}
			s.note("a wrong count", refused(newBatch("a=1").with(func(b *batch) { b.NumRecords = 2 })))
		})
	}
	s.note("nothing was stored", s.fetch(topic, 0))
}
