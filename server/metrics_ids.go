package server

import (
	"time"

	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// storeMetrics reports this node's remembered IDs of one topic or set.
func storeMetrics(sc *scrape, kind, name string, st idstore.Stats, oldest time.Duration) {
	labels := []string{"kind", kind, "name", name}
	sc.gauge("ids_held", "IDs on this node, counting expired ones whose space is not yet freed.", float64(st.IDs), labels...)
	sc.gauge("ids_oldest_seconds", "Age of the oldest remembered ID.", oldest.Seconds(), labels...)
	sc.gauge("ids_disk_bytes", "Disk taken by remembered IDs.", float64(st.DiskBytes), labels...)
	sc.gauge("ids_memory_bytes", "Anonymous memory taken by IDs, filters and locks.", float64(st.MemoryBytes), labels...)
}

func age(now, then shard.Time) time.Duration {
	if then == 0 {
		return 0
	}
	return max(time.Duration(now-then), 0)
}

func topicIDMetrics(s *Server, sc *scrape) {
	type totals struct {
		store                         idstore.Stats
		oldest                        time.Duration
		duplicates, withoutID, locked int64
	}
	byTopic := map[string]*totals{}
	for _, p := range s.node.LocalPartitions() {
		if config := p.Machine.Config(); config == nil || config.Settings.DedupWindowMs <= 0 {
			continue
		}
		if byTopic[p.Topic] == nil {
			byTopic[p.Topic] = new(totals)
		}
		sum, st := byTopic[p.Topic], p.Machine.Stats()
		sum.store.Add(st.IDs)
		sum.oldest = max(sum.oldest, age(p.Replica.Now(), st.IDs.Oldest))
		sum.duplicates += st.Duplicates
		sum.withoutID += st.RecordsWithoutID
		sum.locked += int64(st.LockedIDs)
	}
	for topic, sum := range byTopic {
		storeMetrics(sc, "topic", topic, sum.store, sum.oldest)
		sc.lockedIDs("topic", topic, float64(sum.locked))
		sc.counter("duplicates_dropped_total", "Records acknowledged and not stored, because their ID was.", float64(sum.duplicates), "topic", topic)
		sc.counter("records_without_id_total", "Records stored unchecked on a deduplicating topic.", float64(sum.withoutID), "topic", topic)
	}
}

func refusalMetrics(s *Server, sc *scrape) {
	for _, r := range s.broker.Refusals() {
		sc.counter("appends_refused_total", "Appends and Kafka batches that this node refused.", float64(r.Count), "topic", r.Topic, "cause", r.Cause)
	}
}

func (sc *scrape) lockedIDs(kind, name string, locked float64) {
	sc.gauge("ids_locked", "IDs locked by an owner or an open transaction.", locked, "kind", kind, "name", name)
}

func idSetMetrics(s *Server, sc *scrape) {
	bySet := map[string]*idset.Stats{}
	for _, l := range s.node.LocalIDShards() {
		name := l.Replica.Spec().Name
		if bySet[name] == nil {
			bySet[name] = new(idset.Stats)
		}
		bySet[name].Add(l.Machine.Stats(l.Replica.Now()))
	}
	for set, st := range bySet {
		storeMetrics(sc, "set", set, st.Store, st.OldestAge)
		sc.lockedIDs("set", set, float64(st.Locks))
		sc.counter("ids_committed_total", "IDs committed.", float64(st.Counts.Committed), "set", set)
		sc.counter("ids_duplicates_total", "IDs that a lock call found committed.", float64(st.Counts.Duplicates), "set", set)
		sc.counter("ids_retaken_total", "Locks taken after an earlier one had timed out.", float64(st.Counts.Retaken), "set", set)
		sc.counter("ids_unlocked_total", "IDs committed without their lock.", float64(st.Counts.Unlocked), "set", set)
		sc.counter("ids_locks_refused_total", "Locks refused at ids.locks.max.", float64(st.Counts.Refused), "set", set)
	}
	sc.gauge("ids_keys", "Fingerprint keys in use: more than one after a rotation.", float64(len(s.node.View().Keys)))
}
