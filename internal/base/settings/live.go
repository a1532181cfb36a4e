package settings

import (
	"maps"
	"slices"
)

// liveTable has the node settings that a request may change, as in Kafka. The new value is stored among
// the live defaults and holds for every node. Without one, each node goes by what it was started with.
var liveTable = brokerTable.only(
	"log.cleaner.backoff.ms", "log.cleaner.dedupe.buffer.size", "log.cleaner.io.max.bytes.per.second",
	"max.connections", "max.connections.per.ip",
)

// storedTable has every node setting that the stored defaults may hold.
var storedTable = slices.Concat(sharedTable, liveTable)

func (t table[T]) only(names ...string) table[T] {
	return slices.DeleteFunc(slices.Clone(t), func(d def[T]) bool { return !slices.Contains(names, d.Name) })
}

// IsLive reports whether a node setting is one that a request may change, and that is not shared.
func IsLive(name string) bool {
	_, ok := liveTable.find(name)
	return ok
}

// ChangesLive reports whether a request may change a node setting or a topic default.
func ChangesLive(name string) bool {
	_, isDefault := TopicName(name)
	return isDefault || IsShared(name) || IsLive(name)
}

// With returns b under the live defaults. It is b itself if they hold no live setting.
func (b *Broker) With(live Values) *Broker {
	with := b
	for _, d := range liveTable {
		if text, ok := live[d.Name]; ok {
			with = new(*with)
			_, _ = d.set(with, text) // A canonical value always parses.
		}
	}
	return with
}

// topicOnly returns those of the stored defaults that are topics' settings.
func topicOnly(values Values) Values {
	values = maps.Clone(values)
	for _, d := range storedTable {
		delete(values, d.Name)
	}
	return values
}
