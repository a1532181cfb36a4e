package settings

import (
	"cmp"
	"maps"
	"math"
	"strconv"
)

// DeleteTopicEnable is the one shared setting that is not a span of time.
const DeleteTopicEnable = "delete.topic.enable"

// sharedTable has the node settings that decide what is forgotten or may be deleted.
// All nodes share them: they are stored among the topics' defaults, and change as those do.
var sharedTable = brokerTable.only(DeleteTopicEnable, "offsets.retention.minutes", "producer.id.expiration.ms", "transactional.id.expiration.ms")

// IsShared reports whether a node setting is one that all nodes share.
func IsShared(name string) bool {
	_, ok := sharedTable.find(name)
	return ok
}

// SharedInfos describes the shared settings, in order of name.
func SharedInfos() []Info { return sharedTable.infos() }

// DefaultInfo describes a setting that the stored defaults may hold: a topic's, a shared one or a live one.
func DefaultInfo(name string) (Info, error) {
	if d, ok := storedTable.find(name); ok {
		return d.Info, nil
	}
	return TopicInfo(name)
}

// CanonicalDefaults is CanonicalTopic for values that may include shared and live settings.
func CanonicalDefaults(values Values) (Values, error) {
	canonical, err := CanonicalTopic(topicOnly(values))
	if err != nil {
		return nil, err
	}
	for _, d := range storedTable {
		if text, ok := values[d.Name]; ok {
			if canonical[d.Name], err = d.apply(new(Broker), d.Name, text); err != nil {
				return nil, err
			}
		}
	}
	return canonical, nil
}

// ParseUnder is ParseTopic for a topic's overrides over the two layers of stored defaults.
func ParseUnder(node, live, overrides Values) (Topic, error) {
	return ParseTopic(topicOnly(node), topicOnly(live), overrides)
}

// Defaults returns the topic defaults and the shared settings that the node was given.
func (b *Broker) Defaults() Values {
	all := Values{}
	maps.Copy(all, b.TopicDefaults)
	for _, d := range sharedTable {
		if text, ok := b.Given[d.Name]; ok {
			all[d.Name] = text
		}
	}
	return all
}

// Under returns b with the shared settings that are in force under the stored defaults.
// Where none is stored, as during an upgrade, b's own holds unless it keeps less than the built-in one.
func (b *Broker) Under(node, live Values) Broker {
	under := *b
	for _, d := range sharedTable {
		own := b.Given[d.Name]
		if KeepsLess(d.Name, nil, b.Given) {
			own = ""
		}
		_, _ = d.set(&under, cmp.Or(live[d.Name], node[d.Name], own, d.Default)) // A canonical value always parses.
	}
	return under
}

// kept ranks the canonical value of a shared setting: the higher, the more is kept.
func kept(info Info, values Values) int64 {
	text := cmp.Or(values[info.Name], info.Default)
	if text == "true" { // Topics may be deleted.
		return 0
	}
	if n, _ := strconv.ParseInt(text, 10, 64); n > 0 {
		return n
	}
	return math.MaxInt64 // Nothing expires, or no topic may be deleted.
}
