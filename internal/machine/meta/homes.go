package meta

import (
	"reflect"

	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/shard"
)

// Upgrade brings what was stored under older rules into line with those in force. It is safe to send again.
var Upgrade = define(0x0103, "Upgrade", upgrade).since(shard.Rules2)

// NeedsUpgrade reports whether Upgrade has yet to run under a version of the rules.
func (v *View) NeedsUpgrade(rules uint16) bool {
	return v.Ready() && max(v.Upgraded, shard.Rules1) < rules
}

func upgrade(e *edit, _ *shard.None) error {
	for _, old := range e.SortedTopics() {
		t := *old
		// A topic whose settings the newer rules refuse keeps those that it has.
		if parsed, err := e.parseTopic(e.NodeDefaults, e.LiveDefaults, &t); err == nil {
			t.Settings = parsed
		}
		if e.giveHomes(&t); !reflect.DeepEqual(&t, old) {
			e.putTopic(t)
		}
	}
	e.Upgraded = e.rules
	return nil
}

// giveHomes chooses where a topic's IDs are remembered, when it begins to deduplicate across its
// partitions. It keeps those homes until it stops deduplicating, whatever dedup.routing then says,
// since its IDs are there.
func (e *edit) giveHomes(t *Topic) {
	switch {
	case t.Settings.DedupWindowMs == 0:
		t.Homes = claim.Homes{}
	case t.Homes.Since == 0 && t.Settings.DedupAnyRouting && e.rules >= shard.Rules2:
		count := min(len(t.Partitions), claim.HomesMax)
		t.Homes = claim.Homes{Shards: t.Partitions[:count:count], Since: e.index}
		if old := e.topicWithID(t.ID); old != nil && old.Settings.DedupWindowMs > 0 && count > 1 {
			t.Homes.Strays = int32(len(old.Partitions))
		}
	}
}
