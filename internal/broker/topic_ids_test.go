package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
)

// createWide makes the rig's topic one of twelve partitions.
func (r *clockRig) createWide(routing string) {
	values := settings.Values{"dedup.window.ms": "7d", "dedup.routing": routing}
	var err error
	r.topic, _, err = r.CreateTopic(r.t.Context(), broker.NewTopic{Name: "wide", Partitions: 12, Replicas: broker.Default, Settings: values})
	r.must(err)
}

// send gives each ID a key that sends it elsewhere than the ID would, and returns the IDs that were stored.
func (r *clockRig) send(value []byte, ids ...string) (stored []string) {
	r.t.Helper()
	var records []record.Record
	for _, id := range ids {
		records = append(records, record.Record{ID: id, Key: []byte("key of " + id), Value: value})
	}
	results, err := r.AppendRouted(r.t.Context(), r.topic, records, false)
	r.must(err)
	for i, result := range results {
		if !result.Duplicate {
			stored = append(stored, ids[i])
		}
	}
	return stored
}

func (r *clockRig) recall(forget bool, ids ...string) []record.IDMemory {
	r.t.Helper()
	memories, err := r.TopicIDs(r.t.Context(), r.topic.Name, "", ids, forget)
	r.must(err)
	return memories
}

func (r *clockRig) now() time.Time {
	wall, _ := r.clock.Read()
	return time.Unix(0, wall)
}

func near(got, want time.Time) bool { return got.Sub(want).Abs() < time.Second }

func TestATopicsIDsAreFoundAndForgottenWhereverTheyAre(t *testing.T) {
	var ids []string
	for i := range 5000 {
		ids = append(ids, fmt.Sprint("id-", i))
	}
	for _, layout := range []string{"one partition", "any", "murmur2", "strays"} {
		withClockRig(t, layout, func(r *clockRig) {
			switch layout {
			case "any", "murmur2":
				r.createWide(layout)
			case "strays":
				r.createWide("murmur2")
			}
			r.send([]byte("v"), ids[:2500]...)
			if layout == "strays" {
				_, err := r.AlterTopic(r.t.Context(), "wide", broker.Alteration{Changes: meta.Changes(settings.Values{"dedup.routing": "any"})})
				r.must(err)
			}
			_, err := r.RotateKey(r.t.Context())
			r.must(err)
			r.send([]byte("v"), ids[2500:]...)
			r.send(nil, "id-0", "deleted")

			// No time has passed, so the homes have not been told of the last appends.
			for i, m := range r.recall(false, ids...) {
				if !near(m.Stored, r.now()) || m.TombstoneStored.IsZero() != (i > 0) || m.InTransaction {
					r.t.Fatalf("%s is remembered as %+v", ids[i], m)
				}
			}
			gone := slices.Concat(ids[:20], ids[4980:], []string{"deleted"})
			if had := r.recall(true, append(gone, "unknown")...); !had[0].Remembered() || !had[40].Stored.IsZero() || !had[40].Remembered() || had[41].Remembered() {
				r.t.Fatalf("forgetting answered %+v", had)
			}
			r.crash(0)
			if slices.ContainsFunc(r.recall(false, gone...), record.IDMemory.Remembered) {
				r.t.Fatal("a forgotten ID came back after a power cut")
			}
			if stored := r.send([]byte("v"), ids...); !slices.Equal(stored, gone[:40]) {
				r.t.Fatalf("%q were stored again", stored)
			}
			if stored := r.send(nil, "id-0", "deleted"); len(stored) != 2 {
				r.t.Fatalf("of the tombstones, %q were stored again", stored)
			}
		})
	}
}

func TestAnIDInAnOpenTransactionIsNotForgotten(t *testing.T) {
	for _, routing := range []string{"any", "murmur2"} {
		withClockRig(t, routing, func(r *clockRig) {
			r.createWide(routing)
			p, txn := broker.PartitionsOf(r.topic)[record.PartitionOf([]byte("a"), 12)], partition.Txn{ProducerID: 1, Number: 1}
			_, err := partition.BeginTxn.Call(r.t.Context(), r.Driver(), p.Shard, &txn)
			r.must(err)
			_, err = r.Append(r.t.Context(), p, &partition.AppendRequest{Txn: &txn, Records: []record.Record{{ID: "a", Value: []byte("v")}}})
			r.must(err)
			if m := r.recall(true, "a")[0]; m != (record.IDMemory{InTransaction: true}) {
				r.t.Fatalf("before the commit the ID is %+v", m)
			}
			_, err = partition.EndTxn.Call(r.t.Context(), r.Driver(), p.Shard, &partition.Marker{Txn: txn, Commit: true})
			r.must(err)
			if m := r.recall(false, "a")[0]; m.Stored.IsZero() || m.InTransaction {
				r.t.Fatalf("after the commit the ID is %+v", m)
			}
		})
	}
}

func TestTheTimeOfAnIDAllowsForDowntimeAndEndsWithTheWindow(t *testing.T) {
	withClockRig(t, "", func(r *clockRig) {
		var times []time.Time
		for _, id := range []string{"a", "b"} {
			r.run(time.Hour)
			r.send([]byte("v"), id)
			times = append(times, r.now())
			r.restart(8 * time.Hour)
		}
		for i, m := range r.recall(false, "a", "b") {
			if !near(m.Stored, times[i]) {
				r.t.Errorf("ID %d was stored at %v, not %v", i, times[i], m.Stored)
			}
		}
		r.clock.Advance(8 * day)
		if m := r.recall(false, "a")[0]; m.Remembered() {
			r.t.Errorf("an expired ID is %+v", m)
		}
	})
}

func TestIDsThatATopicCannotHaveAreRefused(t *testing.T) {
	withClockRig(t, "", func(r *clockRig) {
		r.create("plain", nil)
		r.create("parts", settings.Values{"dedup.window.ms": "1h", "dedup.id": "json:source,json:id"})
		for _, c := range [][3]string{{"plain", "a", "no dedup.window.ms"}, {"t", "", "is empty"}, {"parts", "a", "needs 2 parts"}} {
			if _, err := r.TopicIDs(r.t.Context(), c[0], "", []string{c[1]}, true); !errors.Is(err, fault.InvalidRequest) || !strings.Contains(err.Error(), c[2]) {
				r.t.Errorf("%q gave %v", c, err)
			}
		}
	})
}
