package meta

import (
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

// changeLogMin is how long the change log may grow, beyond the number of shards, before it is cut.
// Each cut costs its readers one scan of every shard, so their cost for each change stays constant.
const changeLogMin = 1024

// changeLog lists the shards that changed in one View, and links to the log of the View before it.
type changeLog struct {
	shards  []shard.ID
	earlier *changeLog // nil where the log was cut
	length  int        // of the earlier logs, counting each log and each of its shards
}

func (c *changeLog) add(ids ...shard.ID) { c.shards = append(c.shards, ids...) }

// next returns the empty log of the following View, which has a number of shards.
func (c *changeLog) next(shards int) *changeLog {
	if c == nil || c.length > changeLogMin+shards {
		return new(changeLog)
	}
	return &changeLog{earlier: c, length: c.length + 1 + len(c.shards)}
}

// ChangedSince returns, in order, the shards that were added or removed since an earlier View, and
// those whose placement or topic changed. It returns false if any shard may be affected: when old
// is nil or too old, or the nodes or the keys changed.
func (v *View) ChangedSince(old *View) (ids []shard.ID, ok bool) {
	if old == nil || old.KeysVersion != v.KeysVersion || !maps.Equal(old.Nodes, v.Nodes) {
		return nil, false
	}
	for c := v.changes; c != old.changes; c = c.earlier {
		if c == nil {
			return nil, false
		}
		ids = append(ids, c.shards...)
	}
	slices.Sort(ids)
	return slices.Compact(ids), true
}
