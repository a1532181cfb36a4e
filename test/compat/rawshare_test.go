package compat

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of acknowledgement.
const (
	gap int8 = iota
	accept
	release
	reject
	renew
)

// closingEpoch ends a share session.
const closingEpoch = -1

// A sharer is a raw member of a share group, on a connection of its own. It reads partition 0 of one topic.
type sharer struct {
	*session
	group, id    string
	topics       []string
	topicID      [16]byte
	memberEpoch  int32
	sessionEpoch int32 // of its next request
	assigned     []int32
}

// shareGroup names a share group that starts at the earliest record. Settings are NAME=VALUE.
func (s *session) shareGroup(settings ...string) string {
	s.t.Helper()
	group := s.name()
	for _, setting := range append([]string{"share.auto.offset.reset=earliest"}, settings...) {
		name, value, _ := strings.Cut(setting, "=")
		eventually(s.t, func() error {
			c := s.alterGroup(group, name, &value)
			return need(c == 0, "setting %s is answered %v", name, c)
		})
	}
	return group
}

// sharer returns one that has not joined. Kafka wants its ID to look like a UUID.
func (s *session) sharer(group, topic string) *sharer {
	return &sharer{session: s.another(), group: group, id: fmt.Sprintf("member%015dA", nameCount.Add(1)), topics: []string{topic}, topicID: s.topicID(topic)}
}

func (w *sharer) heartbeatRequest() *kmsg.ShareGroupHeartbeatRequest {
	return &kmsg.ShareGroupHeartbeatRequest{GroupID: w.group, MemberID: w.id, MemberEpoch: w.memberEpoch, SubscribedTopicNames: w.topics}
}

// beat sends a heartbeat with some changes, and takes the epoch and partitions that it is given.
func (w *sharer) beat(changes ...func(*kmsg.ShareGroupHeartbeatRequest)) string {
	w.t.Helper()
	req := w.heartbeatRequest()
	for _, change := range changes {
		change(req)
	}
	resp := call(w.session, req)
	if resp.ErrorCode != 0 {
		return words(code(resp.ErrorCode))
	}
	if w.memberEpoch = resp.MemberEpoch; resp.Assignment != nil {
		w.assigned = nil
		for _, t := range resp.Assignment.TopicPartitions {
			w.assigned = append(w.assigned, t.Partitions...)
		}
	}
	return words("ok every", resp.HeartbeatIntervalMillis, "with an assignment", resp.Assignment != nil)
}

// awaitShare sends heartbeats until the member has n partitions. Kafka assigns none before it has prepared their state.
func (w *sharer) awaitShare(n int) *sharer {
	w.t.Helper()
	eventually(w.t, func() error {
		answer := w.beat()
		return need(len(w.assigned) == n, "the member has %v after %s, want %d partitions", w.assigned, answer, n)
	})
	return w
}

func (w *sharer) leaveGroup() string {
	return w.beat(func(r *kmsg.ShareGroupHeartbeatRequest) { r.MemberEpoch, r.SubscribedTopicNames = -1, nil })
}

type ackBatch = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

func acks(first, last int64, types ...int8) ackBatch {
	return ackBatch{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}
}

// fetchRequest waits briefly, for a partition in which no record is expected.
func (w *sharer) fetchRequest(batches ...ackBatch) *kmsg.ShareFetchRequest {
	return &kmsg.ShareFetchRequest{
		GroupID: &w.group, MemberID: &w.id, ShareSessionEpoch: w.sessionEpoch, MaxWaitMillis: 200, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 500, BatchSize: 500,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: w.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{AcknowledgementBatches: batches}}}},
	}
}

// patiently makes a fetch wait for its records.
func patiently(r *kmsg.ShareFetchRequest) { r.MaxWaitMillis = int32(patience.Milliseconds() / 2) }

func (w *sharer) shareFetch(changes ...func(*kmsg.ShareFetchRequest)) string {
	w.t.Helper()
	return w.startFetch(changes...)()
}

func acking(batches ...ackBatch) func(*kmsg.ShareFetchRequest) {
	return func(r *kmsg.ShareFetchRequest) { r.Topics[0].Partitions[0].AcknowledgementBatches = batches }
}

// startFetch returns the function that reads the answer. That gives each acquired record as OFFSET:TEXT, and #COUNT after its first delivery.
func (w *sharer) startFetch(changes ...func(*kmsg.ShareFetchRequest)) func() string {
	w.t.Helper()
	req := w.fetchRequest()
	for _, change := range changes {
		change(req)
	}
	read := post(w.session, req)
	return func() string {
		w.t.Helper()
		resp := read()
		if resp.ErrorCode != 0 {
			return words(code(resp.ErrorCode))
		}
		w.sessionEpoch = req.ShareSessionEpoch + 1
		var answers []string
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if acquired := w.acquired(p); p.ErrorCode != 0 || p.AcknowledgeErrorCode != 0 || len(acquired) > 0 {
					answers = append(answers, words("p", p.Partition, code(p.ErrorCode), "acks", code(p.AcknowledgeErrorCode), acquired))
				}
			}
		}
		slices.Sort(answers)
		return cmp.Or(strings.Join(answers, ", "), "nothing")
	}
}

func (w *sharer) acquired(p kmsg.ShareFetchResponseTopicPartition) (records []string) {
	for _, b := range w.decode(p.Records) {
		if b.NumRecords == 0 {
			w.t.Errorf("the batch at %d is empty", b.FirstOffset)
		}
		for i, text := range b.describe() {
			offset := b.FirstOffset + int64(b.records[i].OffsetDelta)
			for _, r := range p.AcquiredRecords {
				if r.FirstOffset <= offset && offset <= r.LastOffset && b.Attributes&attrControl == 0 {
					records = append(records, strings.TrimSuffix(fmt.Sprintf("%s#%d", text, r.DeliveryCount), "#1"))
				}
			}
		}
	}
	return records
}

// gather fetches until it has n records, since a broker may spread them over several answers.
func (w *sharer) gather(n int) (records []string) {
	w.t.Helper()
	eventually(w.t, func() error {
		answer := w.shareFetch()
		if _, list, ok := strings.Cut(answer, "["); ok {
			records = append(records, strings.Fields(strings.TrimSuffix(list, "]"))...)
		}
		return need(len(records) >= n, "only %v came, and then %s", records, answer)
	})
	return slices.Sorted(slices.Values(records))
}

func (w *sharer) acknowledgeRequest(batches ...ackBatch) *kmsg.ShareAcknowledgeRequest {
	req := &kmsg.ShareAcknowledgeRequest{GroupID: &w.group, MemberID: &w.id, ShareSessionEpoch: w.sessionEpoch}
	var p kmsg.ShareAcknowledgeRequestTopicPartition
	for _, b := range batches {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(b))
		req.IsRenewAck = req.IsRenewAck || slices.Contains(b.AcknowledgeTypes, renew)
	}
	if len(batches) > 0 {
		req.Topics = []kmsg.ShareAcknowledgeRequestTopic{{TopicID: w.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{p}}}
	}
	return req
}

func (w *sharer) acknowledge(batches ...ackBatch) string {
	return w.sendAcks(w.acknowledgeRequest(batches...))
}

func (w *sharer) closeSession(batches ...ackBatch) string {
	w.sessionEpoch = closingEpoch
	return w.acknowledge(batches...)
}

func (w *sharer) sendAcks(req *kmsg.ShareAcknowledgeRequest) string {
	w.t.Helper()
	resp := call(w.session, req)
	if resp.ErrorCode != 0 {
		return words("all", code(resp.ErrorCode))
	}
	w.sessionEpoch = req.ShareSessionEpoch + 1
	var answers []string
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers = append(answers, words(code(p.ErrorCode)))
		}
	}
	return cmp.Or(strings.Join(answers, ", "), "nothing")
}

func (s *session) describeSharers(group string) string {
	s.t.Helper()
	g := call(s, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{group}}).Groups[0]
	if g.ErrorCode != 0 {
		return words(code(g.ErrorCode))
	}
	var members []string
	for _, m := range g.Members {
		named := 0
		for _, t := range m.Assignment.TopicPartitions {
			if slices.Contains(m.SubscribedTopicNames, t.Topic) {
				named += len(t.Partitions)
			}
		}
		members = append(members, words("(has", named, "in the epoch", m.MemberEpoch == g.AssignmentEpoch, quoted(m.RackID), m.ClientID, m.ClientHost+")"))
	}
	return words(g.GroupState, g.Assignor, slices.Sorted(slices.Values(members)))
}

// shareOffsets describes the given partitions of a topic, or with no topic all that the group has.
func (s *session) shareOffsets(group, topic string, partitions ...int32) string {
	s.t.Helper()
	asked := kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: group}
	if topic != "" {
		asked.Topics = []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: topic, Partitions: partitions}}
	}
	g := call(s, &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{asked}}).Groups[0]
	var answers []string
	for _, t := range g.Topics {
		for _, p := range t.Partitions {
			answers = append(answers, words("(p", p.Partition, code(p.ErrorCode), "start", p.StartOffset, "lag", p.Lag, "with an ID", t.TopicID != [16]byte{})+")")
		}
	}
	return words(code(g.ErrorCode), slices.Sorted(slices.Values(answers)))
}

// shareLag gives the lag in partition 0. Kafka's start offset can be behind, since it comes from the last write.
func (s *session) shareLag(group, topic string) string {
	_, lag, _ := strings.Cut(s.shareOffsets(group, topic, 0), "lag ")
	return "a lag of " + strings.Fields(lag)[0]
}

func (s *session) alterShareOffset(group, topic string, partition int32, offset int64) string {
	s.t.Helper()
	resp := call(s, &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: partition, StartOffset: offset}}},
	}})
	if resp.ErrorCode != 0 {
		return words("all", code(resp.ErrorCode))
	}
	return words(code(resp.Topics[0].Partitions[0].ErrorCode))
}

func (s *session) deleteShareOffsets(group, topic string) string {
	s.t.Helper()
	resp := call(s, &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: topic}}})
	if resp.ErrorCode != 0 {
		return words("all", code(resp.ErrorCode))
	}
	return words(code(resp.Topics[0].ErrorCode))
}
