package meta

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
)

// fill makes a request name what FuzzEntry's cluster has: the text "a", the number one, and a topic.
func fill(v reflect.Value, topic UUID) {
	switch {
	case v.Type() == reflect.TypeOf(topic):
		v.Set(reflect.ValueOf(topic))
	case v.CanInt():
		v.SetInt(1)
	case v.CanUint():
		v.SetUint(1)
	case v.Kind() == reflect.String:
		v.SetString("a")
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), topic)
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				fill(field, topic)
			}
		}
	}
}

// FuzzEntry applies any bytes as a command or, for the code zero, restores them as a state.
// A refusal must change nothing, and what results must restore to itself.
func FuzzEntry(f *testing.F) {
	seed := newRig(Node{ID: 1}, Node{ID: 2})
	must(seed.create("a", 1, 1, nil))
	must(run(seed, CreateIDSet, &IDSetRequest{Name: "a", Shards: 1, Window: 5, LockTimeout: 4}))
	start, topic := seed.state(), seed.View().Topics.Get("a").ID
	f.Add(uint8(0), start)
	noTopic, noShard := new(View).clone(), new(View).clone()
	noTopic.Topics.set("a", nil)
	noShard.Shards.set(1, nil)
	for _, hollow := range []View{
		*noTopic, {IDSets: map[string]*IDSet{"a": nil}}, {Users: map[string]*auth.User{"a": nil}},
		{Nodes: map[shard.NodeID]*Node{1: nil}}, *noShard,
	} {
		data, err := shard.Marshal(&hollow)
		must(err)
		f.Add(uint8(0), append([]byte{stateVersion}, data...))
	}
	add := func(code shard.Code, req any) {
		data, err := shard.Marshal(req)
		must(err)
		f.Add(uint8(code), data)
	}
	for code := shard.Code(0x0100); code <= 0x01ff; code++ {
		if op := shard.Lookup(code); op == nil || op.Mode() != shard.ModeCommand {
			continue
		}
		req := shard.Lookup(code).NewRequest()
		fill(reflect.ValueOf(req).Elem(), topic)
		add(code, req)
	}
	values := settings.Values{"retention.ms": "1"}
	add(CreateTopic.Code(), &CreateTopicRequest{Name: "b", Growth: Growth{Partitions: 2, Limit: 5}, Replicas: 1, Settings: values})
	add(AlterTopic.Code(), &AlterRequest{ID: topic, Changes: Changes(values)})
	add(PutUser.Code(), &auth.User{Name: "a", Credentials: map[auth.Mechanism]auth.Credential{auth.SHA256: {Iterations: auth.IterationsMin}}})
	add(AddACLs.Code(), []acl.Rule{{User: "a", Host: acl.Everyone, Op: acl.Read, Type: acl.TypeTopic, Name: "a"}})
	f.Fuzz(func(t *testing.T, code uint8, data []byte) {
		state := start
		if code == 0 {
			state = data
		}
		r, err := emptyRig(state)
		if err != nil {
			return
		}
		if code != 0 {
			reply, err := r.m.Apply(&shard.Entry{Rules: shard.RulesNewest, Index: 9, Op: 0x0100 | shard.Code(code), Data: data})
			must(r.m.Flush())
			if _, refused := reply.(error); (refused || err != nil) && !bytes.Equal(start, r.state()) {
				t.Fatalf("the refusal %v changed the state", reply)
			}
		}
		v := r.View()
		if slices.Contains(v.SortedIDSets(), nil) || slices.Contains(v.SortedNodes(), nil) || slices.Contains(v.SortedShards(), nil) || slices.Contains(v.SortedUsers(), nil) {
			t.Fatal("the view lists a nil")
		}
		if again, err := emptyRig(r.state()); err != nil || !bytes.Equal(again.state(), r.state()) {
			t.Fatalf("the state does not restore to itself: %v", err)
		}
	})
}
