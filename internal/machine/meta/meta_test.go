package meta

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"pgregory.net/rapid"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// rig drives the machine as a driver would.
type rig struct {
	*Published
	m     shard.Machine
	index uint64
}

func emptyRig(state []byte) (*rig, error) {
	r := &rig{Published: NewPublished()}
	r.m, _ = r.Factory(shard.Env{})
	return r, r.m.Restore(state)
}

func newRig(nodes ...Node) *rig {
	r, err := emptyRig(nil)
	must(err)
	must(run(r, Bootstrap, &BootstrapRequest{Nodes: nodes, Key: idstore.Key{Generation: 1, Secret: [16]byte{7}}}))
	return r
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// run returns the command's refusal, if any.
func run[Req any](r *rig, c Command[Req], req *Req) error {
	data, err := shard.Marshal(req)
	must(err)
	r.index++
	reply, err := r.m.Apply(&shard.Entry{Rules: shard.RulesNewest, Index: r.index, Op: c.Code(), Data: data, Wall: 1e18})
	must(errors.Join(err, r.m.Flush()))
	refusal, _ := reply.(error)
	return refusal
}

func (r *rig) create(name string, partitions int32, replicas int, values settings.Values) error {
	req := &CreateTopicRequest{Name: name, Growth: Growth{Partitions: partitions, Limit: 1000}, Replicas: replicas, Settings: values}
	copy(req.ID[:], fmt.Sprint(name, r.index))
	return run(r, CreateTopic, req)
}

func (r *rig) state() []byte {
	c, err := r.m.Checkpoint()
	must(err)
	state, err := c.Sync()
	must(err)
	return state
}

func TestRefusalsChangeNothing(t *testing.T) {
	r := newRig(Node{ID: 1})
	must(r.create("ids", 2, AutoReplicas, settings.Values{"dedup.window.ms": "1h", "dedup.id": "key", "dedup.routing": "murmur2"}))
	id, before := r.View().Topics.Get("ids").ID, r.state()
	for code, err := range map[fault.Code]error{
		fault.TopicExists:       r.create("ids", 1, 1, nil),
		fault.InvalidTopic:      r.create("../x", 1, 1, nil),
		fault.InvalidReplicas:   r.create("a", 1, 2, nil),
		fault.LimitReached:      r.create("a", 999, 1, nil),
		fault.InvalidPartitions: run(r, AddPartitions, &AddPartitionsRequest{ID: id, Growth: Growth{Partitions: 3, Limit: 9}}),
		fault.InvalidSetting:    run(r, AlterDefaults, &AlterRequest{Changes: Changes(settings.Values{"cleanup.policy": "compact"})}),
		fault.InvalidAssignment: run(r, Reassign, &Moves{[]Move{{Shard: 2, To: []shard.NodeID{1}}, {Shard: 3, To: []shard.NodeID{9}}}}),
		fault.UnknownTopicID:    run(r, AlterTopic, &AlterRequest{ID: UUID{9}}),
	} {
		if !errors.Is(err, code) {
			t.Errorf("got %v, want %s", err, code)
		}
	}
	if !bytes.Equal(before, r.state()) {
		t.Error("the state changed")
	}
}

func TestShardIDsAreNeverReused(t *testing.T) {
	r := newRig(Node{ID: 1})
	must(r.create("t", 1, 1, nil))
	old := r.View()
	must(run(r, DeleteTopic, &TopicRef{ID: old.Topics.Get("t").ID}))
	must(r.create("t", 1, 1, nil))
	was, is := old.Topics.Get("t").Partitions[0], r.View().Topics.Get("t").Partitions[0]
	if was == is || !r.View().Removed(was) || old.Removed(was) || old.Removed(is) {
		t.Fatalf("shard %d became %d", was, is)
	}
}

func TestSettingsLayer(t *testing.T) {
	r := newRig(Node{ID: 1})
	must(r.create("t", 1, 1, settings.Values{"segment.ms": "3"}))
	must(run(r, SetNodeDefaults, &settings.Values{"segment.ms": "1", "retention.ms": "1", "retention.bytes": "1"}))
	must(run(r, AlterDefaults, &AlterRequest{Changes: Changes(settings.Values{"segment.ms": "2", "retention.ms": "2"})}))
	must(run(r, AlterTopic, &AlterRequest{ID: r.View().Topics.Get("t").ID, Changes: []Change{{Name: "cleanup.policy", Op: Append, Value: "compact"}}}))
	topic := r.View().Topics.Get("t")
	if s := topic.Settings; s.SegmentMs != 3 || s.RetentionMs != 2 || s.RetentionBytes != 1 || !s.Compact || !s.Delete {
		t.Errorf("the settings are %+v", s)
	}
	var got []string
	for _, s := range r.View().Describe(topic.Overrides) {
		if s.Source != SourceBuiltIn {
			got = append(got, fmt.Sprintf("%s=%s/%d", s.Name, s.Value, s.Source))
		}
	}
	if want := "cleanup.policy=delete,compact/1 retention.bytes=1/4 retention.ms=2/3 segment.ms=3/1"; strings.Join(got, " ") != want {
		t.Errorf("described as %v", got)
	}
}

func TestStoredStateOpens(t *testing.T) {
	const fixture = "testdata/v1.state"
	if _, err := os.Stat(fixture); os.IsNotExist(err) {
		r := newRig(Node{ID: 1})
		must(r.create("orders", 2, 1, settings.Values{"dedup.window.ms": "1h"}))
		must(run(r, CreateIDSet, &IDSetRequest{Name: "emails", Shards: 2, Window: 5, LockTimeout: 4}))
		must(errors.Join(os.MkdirAll("testdata", 0o755), os.WriteFile(fixture, r.state(), 0o644)))
	}
	state, err := os.ReadFile(fixture)
	must(err)
	r, err := emptyRig(state)
	must(err)
	v := r.View()
	topic, err := v.TopicByID(v.Topics.Get("orders").ID)
	must(err)
	if topic.Settings.DedupWindowMs != 3600_000 || v.Shards.Get(topic.Partitions[1]).Spec.Dir != "topics/orders-1" ||
		v.IDSets["emails"].Window != 5 || v.Keys[0].Secret[0] != 7 || v.GroupShard("billing") != 6 {
		t.Fatalf("read %+v, with billing on shard %d", v, v.GroupShard("billing"))
	}
	if _, err := emptyRig([]byte{2}); !errors.Is(err, fault.NewerFormat) {
		t.Errorf("a later version gave %v", err)
	}
}

// settle carries out plans until there is nothing to do.
func (r *rig) settle(t *rapid.T) {
	for round := 0; ; round++ {
		plan := r.View().Plan(func(shard.NodeID) bool { return true }, 8)
		if len(plan) == 0 {
			return
		}
		if round > 500 {
			t.Fatalf("the plans never end: %v", plan)
		}
		must(run(r, Rebalance, &Moves{plan}))
		must(run(r, FinishMoves, &Moves{plan}))
	}
}

func TestPlacementEvensOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, nodes := rapid.SampledFrom([]int{1, 3}).Draw(t, "racks"), rapid.SampledFrom([]int{3, 6}).Draw(t, "nodes")
		r := newRig(Node{ID: 1, Rack: "1"})
		must(r.create("t", rapid.Int32Range(1, 40).Draw(t, "partitions"), AutoReplicas, nil))
		// One node more than will stay joins, and then the first leaves.
		for id := 2; id <= nodes+1; id++ {
			must(run(r, Register, &Node{ID: shard.NodeID(id), Rack: fmt.Sprint(id % racks)}))
			if rapid.Bool().Draw(t, "settle") {
				r.settle(t)
			}
		}
		must(run(r, Drain, &NodeRequest{ID: 1}))
		r.settle(t)

		v := r.View()
		p := v.newPlanner()
		for _, at := range v.Shards.All() {
			inRacks := map[string]bool{}
			for _, id := range at.Replicas {
				inRacks[v.Nodes[id].Rack] = true
			}
			if slices.Contains(at.Replicas, 1) || at.Spec.ID != shard.MetaID && (len(at.Replicas) != 3 || len(inRacks) != racks) {
				t.Fatalf("shard %d is on %v", at.Spec.ID, at.Replicas)
			}
		}
		for what, counts := range map[string]map[shard.NodeID]int{"replicas": p.replicas, "leaders": p.leaders} {
			all := slices.Collect(maps.Values(counts))
			if slices.Max(all)-slices.Min(all) > 2 {
				t.Fatalf("%s by node: %v", what, counts)
			}
		}
	})
}

func TestATableIsStoredAsAPlainMap(t *testing.T) {
	state, err := os.ReadFile("testdata/v1.state")
	must(err)
	var stored, written struct {
		Shards cbor.RawMessage `cbor:"5,keyasint"`
	}
	r, err := emptyRig(state)
	must(errors.Join(err, cbor.Unmarshal(state[1:], &stored)))
	must(cbor.Unmarshal(r.state()[1:], &written))
	if len(stored.Shards) == 0 || !bytes.Equal(stored.Shards, written.Shards) {
		t.Errorf("the shards were stored as %x, and are written as %x", stored.Shards, written.Shards)
	}
}
