package partition

import (
	"encoding/binary"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// The checks of a record that need only its topic's settings.

func (c *Config) dedups() bool { return c.Settings.DedupWindowMs > 0 }

// codec returns the codec that compression.type asks for, if it names one.
func (c *Config) codec() (codec batch.Codec, named bool) {
	switch c.Settings.Compression {
	case "producer":
		return batch.None, false
	case "uncompressed":
		return batch.None, true
	}
	return batch.ParseCodec(c.Settings.Compression)
}

func (c *Config) checkSize(topic, what string, size int) error {
	if size > c.Settings.MaxMessageBytes {
		return fault.New(fault.RecordTooLarge, "%s takes %d bytes, and max.message.bytes of topic %q is %d", what, size, topic, c.Settings.MaxMessageBytes)
	}
	if size > batch.BytesMax {
		return fault.New(fault.RecordTooLarge, "%s takes %d bytes, and no batch may take more than %d", what, size, batch.BytesMax)
	}
	return nil
}

// inflatedBytesMax lets a batch that would fit its topic uncompressed be compressed too.
func (c *Config) inflatedBytesMax() int {
	return max(batch.RecordsBytesMax, c.Settings.MaxMessageBytes)
}

func (c *Config) checkTime(t batch.Time, nowMs int64) error {
	switch s := &c.Settings; {
	case s.LogAppendTime || t.Millis == batch.NoTimestamp:
	case t.Millis < nowMs-s.TimestampBeforeMaxMs:
		return fault.New(fault.InvalidTimestamp, "the time %s is more than message.timestamp.before.max.ms (%d) in the past", formatTime(t), s.TimestampBeforeMaxMs)
	case t.Millis > nowMs && t.Millis-nowMs > s.TimestampAfterMaxMs:
		return fault.New(fault.InvalidTimestamp, "the time %s is more than message.timestamp.after.max.ms (%d) in the future", formatTime(t), s.TimestampAfterMaxMs)
	}
	return nil
}

func formatTime(t batch.Time) string { return t.Std().Format("2006-01-02T15:04:05.999999999Z") }

func errNoKey(topic string) error {
	return fault.New(fault.InvalidRecord, "topic %q is compacted, so each record needs a key", topic).Because("key_missing")
}

func errNoWindow(topic string) error {
	return fault.New(fault.InvalidRecord, "it has an ID, but topic %q would not drop its duplicates; set dedup.window.ms on the topic, or send no ID", topic).Because("no_window")
}

const causeRoute = "wrong_partition"

const murmur2Settings = "partitioner=murmur2_random in librdkafka (kcat -X, confluent-kafka), " +
	"Balancer: kafka.Murmur2Balancer{} in kafka-go, Partitioners.DefaultPartitioner in kafkajs, " +
	"Producer.Partitioner = sarama.NewMurmur2Partitioner in sarama, and the default in Java, franz-go, kafka-python and aiokafka"

// checkRoute refuses a record with an ID that a copy of it might not follow to this partition.
func (c *Config) checkRoute(topic string, index int32, key, id []byte, native bool) error {
	if c.Partitions == 1 || c.Settings.DedupAnyRouting {
		return nil
	}
	by := "key"
	if key == nil {
		if !native {
			return fault.New(fault.InvalidRecord, "it has an ID but no key, so a copy could reach another partition of topic %q and be stored again; "+
				"give it a key (the ID will do), or set dedup.routing=any on the topic", topic).Because(causeRoute)
		}
		key, by = id, "ID"
	}
	want := record.PartitionOf(key, c.Partitions)
	switch {
	case want == index:
		return nil
	case native:
		return fault.New(fault.InvalidRecord, "its %s belongs in partition %d of topic %q, not %d, and each partition remembers only its own IDs; "+
			"give the ID as the record's ID and append to the topic, or set dedup.routing=any on it", by, want, topic, index).Because(causeRoute)
	}
	return fault.New(fault.InvalidRecord, "its key belongs in partition %d of topic %q, not %d, and each partition remembers only its own IDs; "+
		"choose partitions by Java's murmur2 of the key (%s), or set dedup.routing=any on the topic", want, topic, index, murmur2Settings).Because(causeRoute)
}

func inRecord(index int, err error) error { return fmt.Errorf("record %d: %w", index, err) }

// tombstoneNamespace keeps the IDs of tombstones apart from those of other records, since a
// tombstone often carries the ID of the event before it.
const tombstoneNamespace = "tombstone"

// idHasher fingerprints the IDs of a topic's records.
type idHasher struct{ events, tombstones idstore.Hasher }

func (c *Config) idHasher() idHasher {
	return idHasher{events: c.Keys.Hasher(""), tombstones: c.Keys.Hasher(tombstoneNamespace)}
}

func (h *idHasher) add(prints *idstore.Prints, id []byte, tombstone bool) {
	if tombstone {
		h.tombstones.Add(prints, id)
	} else {
		h.events.Add(prints, id)
	}
}

// collector checks the keys and routes of an append's records, and gathers their IDs.
type collector struct {
	config *Config
	topic  string
	index  int32
	native bool
	source batch.IDSource
	finder idFinder
	hasher idHasher
	count  int
	ids    idList
	// These are as in claim.IDs, and are filled only if the topic needs claims.
	records, routed []int32
	homes           []uint8
	// firstRules is the first version of the rules, in which a tombstone has no ID and no ID is refused.
	firstRules bool
	// keepRepeats finds no record's ID.
	keepRepeats bool
}

func (k *collector) reset(c *Config, spec *shard.Spec, native bool) {
	k.config, k.topic, k.index, k.native, k.source, k.count = c, spec.Name, spec.Index, native, c.idSource(), 0
	k.firstRules, k.keepRepeats, k.records, k.routed, k.homes = false, false, k.records[:0], k.routed[:0], k.homes[:0]
	k.ids = idList{prints: idstore.Prints{Data: k.ids.prints.Data[:0]}, indexes: k.ids.indexes[:0]}
	if c.dedups() {
		k.hasher = c.idHasher()
		k.ids.prints = k.hasher.events.Prints(k.ids.prints.Data)
	}
}

// visit takes the next record of a batch.
func (k *collector) visit(r *batch.Record) error {
	if r.Key == nil && k.config.Settings.Compact {
		return inRecord(k.count, errNoKey(k.topic))
	}
	id := k.source.Of(r)
	switch {
	case k.keepRepeats, k.firstRules && r.Value == nil:
		id = nil
	case k.firstRules, len(id) > 0 && !eventid.Rounded(id), !k.config.dedups():
	default:
		var err error
		if id, err = k.finder.inBatch(k.config, k.topic, r); err != nil {
			return inRecord(k.count, err)
		}
	}
	if len(id) > 0 {
		if err := k.config.checkRoute(k.topic, k.index, r.Key, id, k.native); err != nil {
			return inRecord(k.count, err)
		}
	}
	k.add(id, r.Key, r.Value == nil)
	return nil
}

// add takes the next record's ID, which is empty if it has none.
func (k *collector) add(id, key []byte, tombstone bool) {
	if len(id) > 0 {
		k.hasher.add(&k.ids.prints, id, tombstone)
		k.ids.indexes = binary.LittleEndian.AppendUint32(k.ids.indexes, uint32(k.count))
		if k.config.claims() {
			k.place(id, key)
		}
	}
	k.count++
}

// place notes where an ID is to be looked for.
func (k *collector) place(id, key []byte) {
	homes := &k.config.Homes
	k.records, k.homes = append(k.records, int32(k.count)), append(k.homes, homes.Of(id))
	if homes.Strays > claim.StraysAskedMax {
		if key == nil {
			key = id
		}
		k.routed = append(k.routed, record.PartitionOf(key, homes.Strays))
	}
}

func (k *collector) list() idList {
	if k.ids.prints.Len() == k.count {
		return idList{prints: k.ids.prints}
	}
	return k.ids
}

// eachRecord visits the records of batches that have been validated.
func eachRecord(batches []byte, visit func(*batch.Record) error) error {
	var it batch.Iter
	defer it.Close()
	for b := range batch.All(batches) {
		for it.Reset(b); it.Next(); {
			if err := visit(&it.Record); err != nil {
				return err
			}
		}
		if it.Err() != nil {
			return it.Err()
		}
	}
	return nil
}
