package compat

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A fetchSession is a client's side of a fetch session on one topic.
type fetchSession struct {
	*session
	template  kmsg.FetchRequestTopic
	id, epoch int32
}

func (s *session) fetchSession(topic string) *fetchSession {
	req, _ := s.fetchRequest(topic, 0)
	return &fetchSession{session: s, template: req.Topics[0]}
}

// request names partitions and their offsets, given in turn.
func (f *fetchSession) request(positions ...int) *kmsg.FetchRequest {
	req, topic := kmsg.NewPtrFetchRequest(), f.template
	req.SessionID, req.SessionEpoch, topic.Partitions = f.id, f.epoch, nil
	for pair := range slices.Chunk(positions, 2) {
		p := f.template.Partitions[0]
		p.Partition, p.FetchOffset = int32(pair[0]), int64(pair[1])
		topic.Partitions = append(topic.Partitions, p)
	}
	if len(positions) > 0 {
		req.Topics = []kmsg.FetchRequestTopic{topic}
	}
	return req
}

func (f *fetchSession) forgetting(partitions ...int32) *kmsg.FetchRequest {
	req := f.request()
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: f.template.Topic, TopicID: f.template.TopicID, Partitions: partitions}}
	return req
}

// took follows a reply, and describes it with its partitions in order.
func (f *fetchSession) took(resp *kmsg.FetchResponse) string {
	if resp.ErrorCode != 0 {
		return words("request", code(resp.ErrorCode), "session", resp.SessionID)
	}
	var partitions []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			alone := &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{p}}}}
			partitions = append(partitions, words("partition", p.Partition, f.fetched(alone), "start", p.LogStartOffset))
		}
	}
	slices.Sort(partitions)
	which := "a new session"
	switch resp.SessionID {
	case 0:
		which = "no session"
	case f.id:
		which = "the same session"
	}
	if resp.SessionID != 0 {
		f.id, f.epoch = resp.SessionID, f.epoch+1
	}
	return strings.Join(append([]string{which}, partitions...), "; ")
}

func (f *fetchSession) send(req *kmsg.FetchRequest) string { return f.took(call(f.session, req)) }

func (f *fetchSession) next(positions ...int) string { return f.send(f.request(positions...)) }

func caseFetchSessions(s *session) {
	writer := s.another()
	for _, v := range []int16{7, 12, 13, versions[kmsg.Fetch].max} {
		topic := s.topic(3)
		write := func(partition int32, value string) {
			call(writer, produceRequest(topic, partition, newBatch(value).bytes()))
		}
		s.at(kmsg.Fetch, v, func() {
			f := s.fetchSession(topic)
			write(0, "a")
			s.note("the first request", f.next(0, 0, 1, 0))
			s.note("an offset that has not moved", f.next())
			s.note("an offset that has", f.next(0, 1))
			write(1, "b")
			s.note("after a write", f.next())

			waiting := f.request(1, 1)
			waiting.MinBytes, waiting.MaxWaitMillis = 1, int32(time.Hour.Milliseconds())
			reply := post(s, waiting)
			write(0, "c")
			s.note("a write wakes it", f.took(reply()))
			s.note("adding a partition", f.next(0, 2, 2, 0))
			writer.deleteRecords(topic, 1)
			s.note("a new start", f.next())

			s.note("an offset past the end", f.next(2, 9))
			s.note("an error is repeated", f.next())
			s.note("and its end is reported", f.next(2, 0))
			s.note("an unknown partition", f.next(7, 0))
			write(1, "d")
			s.note("forgetting partitions", f.send(f.forgetting(1, 7, 8)))

			for _, by := range []int32{-1, 1} {
				stale := f.request(0, 1)
				stale.SessionEpoch += by
				s.note(words("an epoch that is off by", by), f.send(stale))
			}
			other := int16(13)
			if v >= 13 {
				other = 12
			}
			mixed := f.request(0, 1)
			s.pinned[kmsg.Fetch] = other
			s.note("naming topics the other way", f.send(mixed))
			s.pinned[kmsg.Fetch] = v
			s.note("those changed nothing", f.next())

			old := f.request()
			f.epoch = 0
			s.note("starting again", f.next(2, 0))
			s.note("the session that it replaced", f.send(old))
			s.note("forgetting the last partition", f.send(f.forgetting(2)))
			s.note("the emptied session", f.next())

			f.id, f.epoch = 0, 0
			f.next(2, 0)
			last := f.request(2, 0)
			last.SessionEpoch = -1
			s.note("closing", f.send(last))
			s.note("the closed session", f.next())
		})
	}
}

func caseFetchSessionTurns(s *session) {
	topic := s.topic(3)
	f := s.fetchSession(topic)
	f.next(0, 0, 1, 0, 2, 0)
	for i := range int32(6) {
		call(s, produceRequest(topic, i/2, newBatch("x").bytes()))
	}
	var moved []int
	for round := range 2 {
		var served []int32
		for range 3 {
			req := f.request(moved...)
			req.MaxBytes = 1
			resp := call(s, req)
			f.took(resp)
			for _, p := range resp.Topics[0].Partitions {
				if len(s.decode(p.RecordBatches)) > 0 {
					served, moved = append(served, p.Partition), []int{int(p.Partition), round + 1}
				}
			}
		}
		s.note("three replies with room for one batch serve", slices.Sorted(slices.Values(served)))
	}

	f.next(moved...)
	s.note("deleting the topic", s.deleteTopic(kmsg.DeleteTopicsRequestTopic{Topic: &topic}))
	s.noteSoon("the session then", func() any { return f.next() })
}
