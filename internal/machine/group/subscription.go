package group

import (
	"encoding/binary"
	"maps"
	"slices"
)

// consumerProtocol is the protocol type of Kafka's consumers, the only one whose bytes we read.
const consumerProtocol = "consumer"

// wire reads Kafka's classic encoding. After a short read it gives zeros, and bad stays set.
type wire struct {
	data []byte
	bad  bool
}

func (w *wire) take(n int) []byte {
	if w.bad || n > len(w.data) {
		w.bad = true
		return nil
	}
	head := w.data[:n]
	w.data = w.data[n:]
	return head
}

func (w *wire) int32() int32 {
	if b := w.take(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (w *wire) string() string {
	if b := w.take(2); b != nil {
		return string(w.take(int(binary.BigEndian.Uint16(b))))
	}
	return ""
}

// bytes and nullableString give nothing for null.
func (w *wire) bytes() []byte { return w.take(max(0, int(w.int32()))) }

func (w *wire) nullableString() string { return string(w.take(max(0, int(w.int16())))) }

func (w *wire) int16() int16 {
	if b := w.take(2); b != nil {
		return int16(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (w *wire) topics() (topics []string) {
	for n := w.int32(); n > 0 && !w.bad; n-- {
		topics = append(topics, w.string())
	}
	return topics
}

func (w *wire) partitions() map[string][]int32 {
	byTopic := map[string][]int32{}
	for n := w.int32(); n > 0 && !w.bad; n-- {
		topic := w.string()
		for n := w.int32(); n > 0 && !w.bad; n-- {
			byTopic[topic] = append(byTopic[topic], w.int32())
		}
	}
	return byTopic
}

// subscribedTopics returns the sorted topics in a consumer's subscription, of any version.
func subscribedTopics(metadata []byte) (topics []string, ok bool) {
	w := wire{data: metadata}
	w.take(2)
	if topics = w.topics(); w.bad {
		return nil, false
	}
	slices.Sort(topics)
	return topics, true
}

// classicSubscription is what a classic consumer says of itself when it joins.
type classicSubscription struct {
	topics []string // in order
	owned  map[string][]int32
	rack   string
}

func parseSubscription(metadata []byte) (s classicSubscription, ok bool) {
	w := wire{data: metadata}
	version := w.int16()
	s.topics = sortedSet(w.topics())
	w.bytes() // The assignor's own data.
	if version >= 1 {
		s.owned = w.partitions()
	}
	if version >= 3 {
		w.int32() // The generation.
		s.rack = w.nullableString()
	}
	return s, !w.bad
}

func parseAssignment(assignment []byte) (byTopic map[string][]int32, userData []byte, ok bool) {
	w := wire{data: assignment}
	w.take(2)
	if byTopic = w.partitions(); w.bad {
		return nil, nil, false
	}
	return byTopic, w.bytes(), true
}

// Assigned returns, by topic, the partitions that a member has been given.
// It is nil unless the group is one of consumers and the assignment can be read.
func (d *Description) Assigned(m *MemberInfo) map[string][]int32 {
	if d.ProtocolType != consumerProtocol {
		return nil
	}
	assigned, _, _ := parseAssignment(m.Assignment)
	return assigned
}

// KeepTopics rewrites each consumer's subscription and assignment to name only the topics that
// keep accepts. They become version 0 with no user data, where assignors list topics too.
func (d *Description) KeepTopics(keep func(topic string) bool) {
	if d.ProtocolType != consumerProtocol {
		return
	}
	for i := range d.Members {
		m := &d.Members[i]
		if len(m.Metadata) > 0 {
			topics, _ := subscribedTopics(m.Metadata)
			m.Metadata = encodeTopics(topics, keep, nil)
		}
		if len(m.Assignment) > 0 {
			assigned := d.Assigned(m)
			m.Assignment = encodeTopics(slices.Sorted(maps.Keys(assigned)), keep, assigned)
		}
	}
}

// encodeTopics writes a subscription, or with partitions an assignment, of the topics that keep accepts.
func encodeTopics(topics []string, keep func(string) bool, partitions map[string][]int32) []byte {
	const null = 1<<32 - 1
	topics = slices.DeleteFunc(topics, func(topic string) bool { return !keep(topic) })
	be := binary.BigEndian
	out := be.AppendUint32(be.AppendUint16(nil, 0), uint32(len(topics)))
	for _, topic := range topics {
		out = append(be.AppendUint16(out, uint16(len(topic))), topic...)
		if partitions != nil {
			out = be.AppendUint32(out, uint32(len(partitions[topic])))
			for _, index := range partitions[topic] {
				out = be.AppendUint32(out, uint32(index))
			}
		}
	}
	return be.AppendUint32(out, null)
}

// topicsOf returns what a consumer subscribes to, or nil if that is not known.
func (r *classicGroup) topicsOf(m *member) []string {
	if r.protocolType != consumerProtocol {
		return nil
	}
	topics, _ := subscribedTopics(m.metadata(r.protocol))
	return topics
}

// subscriptions returns a test for whether some member may be reading a topic.
func (r *classicGroup) subscriptions() func(topic string) bool {
	all := map[string]bool{}
	for _, m := range r.members {
		topics, ok := subscribedTopics(m.Protocols[0].Metadata)
		if !ok || r.protocolType != consumerProtocol {
			return func(string) bool { return true }
		}
		for _, topic := range topics {
			all[topic] = true
		}
	}
	return func(topic string) bool { return all[topic] }
}
