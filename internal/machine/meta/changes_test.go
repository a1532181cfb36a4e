package meta

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// changeATopic creates, deletes, alters, grows or moves one of a few topics. The command may be refused.
func (r *rig) changeATopic(t *rapid.T) {
	name := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "topic")
	topic := r.View().Topics.Get(name)
	if topic == nil {
		_ = r.create(name, rapid.Int32Range(1, 7).Draw(t, "partitions"), rapid.IntRange(1, 3).Draw(t, "replicas"), nil)
		return
	}
	moves := &Moves{[]Move{{Shard: topic.Partitions[0], To: []shard.NodeID{shard.NodeID(rapid.IntRange(1, 4).Draw(t, "node"))}}}}
	switch rapid.IntRange(0, 4).Draw(t, "change") {
	case 0:
		_ = run(r, DeleteTopic, &TopicRef{ID: topic.ID})
	case 1:
		_ = run(r, AlterTopic, &AlterRequest{ID: topic.ID, Changes: Changes(settings.Values{"retention.ms": fmt.Sprint(r.index)})})
	case 2:
		_ = run(r, AddPartitions, &AddPartitionsRequest{ID: topic.ID, Growth: Growth{Partitions: 8, Limit: 1000}})
	case 3:
		_ = run(r, Reassign, moves)
	case 4:
		_ = run(r, FinishMoves, moves)
	}
}

func fourNodes() *rig { return newRig(Node{ID: 1}, Node{ID: 2}, Node{ID: 3}, Node{ID: 4}) }

func TestChangedSinceListsExactlyTheShardsThatDiffer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := fourNodes()
		for range 20 {
			old := r.View()
			r.changeATopic(t)
			v := r.View()
			var want []shard.ID
			for id := range v.NextShard {
				was, is := old.Shards.Get(id), v.Shards.Get(id)
				if was != is || is != nil && old.Topics.Get(is.Spec.Name) != v.Topics.Get(is.Spec.Name) {
					want = append(want, id)
				}
			}
			if got, ok := v.ChangedSince(old); !ok || !slices.Equal(got, want) {
				t.Fatalf("got %v, %v, want %v", got, ok, want)
			}
		}
	})
}

func TestChangedSinceSaysWhenAnyShardMayBeAffected(t *testing.T) {
	r := fourNodes()
	for name, change := range map[string]func(){
		"a new node": func() { must(run(r, Register, &Node{ID: 5, ReadOnly: true})) },
		"a new key":  func() { must(run(r, RotateKey, &idstore.Key{Generation: 2})) },
		"a snapshot": func() { must(r.m.Restore(r.state())) },
		"a long history": func() {
			for range 2 * changeLogMin {
				must(run(r, ReserveProducerIDs, &shard.None{}))
			}
		},
	} {
		old := r.View()
		change()
		if ids, ok := r.View().ChangedSince(old); ok {
			t.Errorf("after %s, only %v changed", name, ids)
		}
	}
}

// Replicas of the metadata would place shards differently if a restart changed the indexes.
func TestIndexesAreTheSameAfterARestart(t *testing.T) {
	contents := func(v *View) []any {
		return []any{maps.Collect(v.byID.All()), maps.Collect(v.byFolded.All()), v.partitions, maps.Collect(v.moving.All()), v.load}
	}
	rapid.Check(t, func(t *rapid.T) {
		r := fourNodes()
		for range 20 {
			r.changeATopic(t)
		}
		rebuilt := (&View{Topics: r.View().Topics, Shards: r.View().Shards}).clone()
		rebuilt.buildIndexes()
		if kept, built := contents(r.View()), contents(rebuilt); !reflect.DeepEqual(kept, built) {
			t.Fatalf("kept %v, built %v", kept, built)
		}
	})
}

func TestTopicsMoveNoCoordinator(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := fourNodes()
		r.settle(t)
		first := r.View()
		for range 10 {
			r.changeATopic(t)
			r.settle(t)
		}
		for _, id := range slices.Concat(first.Groups, first.Txns) {
			if was, is := first.Shards.Get(id), r.View().Shards.Get(id); was != is {
				t.Fatalf("%s moved from %v to %v", is, was.Replicas, is.Goal())
			}
		}
	})
}
