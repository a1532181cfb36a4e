package meta

import (
	"strings"

	"github.com/oncelog/oncelog/internal/shard"
)

// indexes spare a command a scan of every topic or shard. They are not stored. The functions in
// this file keep them up to date, so nothing else changes a View's Topics or Shards.
type indexes struct {
	byID       Table[string, *Topic]
	byFolded   Table[string, *Topic] // by foldedKey
	partitions int                   // of all topics
	moving     Table[shard.ID, *Placement]
	load       load // of every shard but the metadata, once its move has ended
}

func (x *indexes) clone() indexes {
	return indexes{x.byID.clone(), x.byFolded.clone(), x.partitions, x.moving.clone(), x.load.clone()}
}

// buildIndexes fills the indexes of a View that has just been decoded.
func (v *View) buildIndexes() {
	for _, t := range v.Topics.All() {
		v.indexTopic(t)
	}
	for _, p := range v.Shards.All() {
		v.indexShard(p)
	}
}

// foldedKey orders names so that those which differ only in case are neighbours.
func foldedKey(name string) string { return strings.ToLower(name) + " " + name }

// topicIgnoringCase returns the first topic whose name differs from name at most in case, or nil.
func (v *View) topicIgnoringCase(name string) *Topic {
	if t := v.byFolded.first(strings.ToLower(name)); t != nil && strings.EqualFold(t.Name, name) {
		return t
	}
	return nil
}

func (v *View) topicWithID(id UUID) *Topic { return v.byID.Get(string(id[:])) }

// Moving returns the shards that are being moved, in order of ID.
func (v *View) Moving() []*Placement { return v.moving.values() }

// setTopic adds a topic, or replaces the one of its name.
func (v *View) setTopic(t *Topic) {
	if old := v.Topics.Get(t.Name); old != nil {
		v.partitions -= len(old.Partitions)
	}
	v.Topics.set(t.Name, t)
	v.indexTopic(t)
	v.changes.add(t.Partitions...)
}

func (v *View) indexTopic(t *Topic) {
	v.byID.set(string(t.ID[:]), t)
	v.byFolded.set(foldedKey(t.Name), t)
	v.partitions += len(t.Partitions)
}

// removeTopic removes a topic and its shards.
func (v *View) removeTopic(t *Topic) {
	for _, id := range t.Partitions {
		v.removeShard(id)
	}
	v.Topics.delete(t.Name)
	v.byID.delete(string(t.ID[:]))
	v.byFolded.delete(foldedKey(t.Name))
	v.partitions -= len(t.Partitions)
}

// setShard adds a shard's placement, or replaces it.
func (v *View) setShard(p *Placement) {
	v.unindexShard(p.Spec.ID)
	v.Shards.set(p.Spec.ID, p)
	v.indexShard(p)
	v.changes.add(p.Spec.ID)
}

func (v *View) removeShard(id shard.ID) {
	v.unindexShard(id)
	v.Shards.delete(id)
	v.changes.add(id)
}

func (v *View) indexShard(p *Placement) {
	if p.Target != nil {
		v.moving.set(p.Spec.ID, p)
	}
	if p.Spec.ID != shard.MetaID {
		v.load.count(p.Goal(), 1)
	}
}

func (v *View) unindexShard(id shard.ID) {
	v.moving.delete(id)
	if p := v.Shards.Get(id); p != nil && id != shard.MetaID {
		v.load.count(p.Goal(), -1)
	}
}

// load counts the replicas on each node, and the shards that prefer it as their leader.
// A node that has none is left out.
type load struct{ replicas, leaders map[shard.NodeID]int }

func (l load) clone() load { return load{cloneMap(l.replicas), cloneMap(l.leaders)} }

func (l load) count(replicas []shard.NodeID, by int) {
	add := func(counts map[shard.NodeID]int, id shard.NodeID) {
		if counts[id] += by; counts[id] == 0 {
			delete(counts, id)
		}
	}
	for i, id := range replicas {
		if add(l.replicas, id); i == 0 {
			add(l.leaders, id)
		}
	}
}
