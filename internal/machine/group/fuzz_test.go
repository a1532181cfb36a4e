package group

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// FuzzMachine restores any state and applies any entry to it. What results must restore to itself.
func FuzzMachine(f *testing.F) {
	stored, err := os.ReadFile("testdata/checkpoint-v1")
	if err != nil {
		f.Fatal(err)
	}
	cursor, txn, offsets := Cursor{Name: "g", Partition: orders}, &Producer{ID: 1}, []Offset{{Partition: orders, Offset: 5}}
	members := []storedMember{{ID: "m", Protocols: []Protocol{{Name: "range", Metadata: subscription("orders")}}}}
	entry := func(op uint16, data []byte) *shard.Entry {
		return &shard.Entry{Rules: shard.RulesNewest, Index: 100, Term: 1, Clock: 100, Op: shard.Code(op), Data: data}
	}
	story := New(shard.Env{}, Config{})
	for _, step := range []struct {
		op  shard.Op
		req any
	}{
		{placeOp, &placeCommand{Cursor: cursor, Action: placeOpen, Held: true, Term: 1}},
		{ackOp, &ackCommand{Cursor: cursor, Ranges: []Range{{From: 2, To: 3}, {From: 7, To: 9}}}},
		{Begin, &BeginRequest{ProducerID: 1, Txn: 1}},
		{ackOp, &ackCommand{Cursor: cursor, Ranges: []Range{{From: 11, To: 12}}, Txn: txn}},
		{commitOp, &commitCommand{Group: "h", Offsets: offsets, Txn: txn, Term: 1}},
		{Marker, &MarkerRequest{ProducerID: 1, Txn: 1, Commit: true}},
		{commitOp, &commitCommand{Group: "g", Offsets: offsets, Unheld: []int{0}, Term: 1}},
		{commitOp, &commitCommand{Group: "g", Offsets: offsets, Unheld: []int{1}, Term: 1}},
		{saveOp, &saveCommand{Group: "g", Membership: membership{Generation: 1, Members: members, Term: 1}}},
		{saveOp, &saveCommand{Group: "g", Membership: membership{Members: []storedMember{{ID: "m"}}, Term: 1}}},
		{enrollOp, &enrollCommand{Group: "g", Epochs: epochs{Group: 2}, Members: []storedConsumer{{ID: "m", Epoch: 2, Assigned: []grant{{Since: 1}}}}, Term: 1}},
		{commitOp, &commitCommand{Group: "g", Member: Identity{MemberID: "m", Generation: 1}, Offsets: offsets, Partitions: []TopicPartition{{}}, Term: 1}},
		{forgetOp, &forgetCommand{Positions: []positionRef{{Group: "g", Partition: orders.Shard}}, Groups: []string{"g"}, ProducersBefore: 200}},
		{deleteOp, &Name{Group: "h"}},
		{openQueueOp, &openQueueCommand{Request: opening("q", orders, refunds), Term: 1}},
		{enrollOp, &enrollCommand{Group: "q", Queue: 100, Members: []storedConsumer{{ID: "m"}}, Term: 1}},
		{deleteQueueOp, &DeleteQueueRequest{Group: "q", Topics: []shard.ID{refunds.Shard}}},
		{DropPartitions, &DropRequest{Partitions: []shard.ID{orders.Shard}}},
	} {
		data, err := shard.Marshal(step.req)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(stateOf(f, story), uint16(step.op.Code()), data)
		f.Add(stored, uint16(step.op.Code()), data)
		if _, err := story.Apply(entry(uint16(step.op.Code()), data)); err != nil {
			f.Fatal(err)
		}
	}
	f.Fuzz(func(t *testing.T, state []byte, op uint16, data []byte) {
		first, second := New(shard.Env{}, Config{}), New(shard.Env{}, Config{})
		if err := first.Restore(state); errors.Is(err, fault.Damaged) || errors.Is(err, fault.NewerFormat) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		_, _ = first.Apply(entry(op, data)) // An entry that cannot be decoded is an error, and changes nothing.
		want := stateOf(t, first)
		if err := second.Restore(want); err != nil || !bytes.Equal(stateOf(t, second), want) {
			t.Fatalf("the state %x does not restore to itself: %v", want, err)
		}
	})
}

// FuzzClassicBytes reads any bytes as a classic consumer's subscription and assignment.
func FuzzClassicBytes(f *testing.F) {
	f.Add(classicMetadata([]string{"t"}, map[string][]int32{"t": {0, 1}}))
	f.Add(encodeTopics([]string{"t"}, everyTopic, map[string][]int32{"t": {2}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if sub, ok := parseSubscription(data); ok {
			if again, ok := parseSubscription(classicMetadata(sub.topics, sub.owned)); !ok || !slices.Equal(again.topics, sub.topics) {
				t.Fatalf("the topics %q are read back as %q", sub.topics, again.topics)
			}
		}
		if assigned, _, ok := parseAssignment(data); ok {
			again, _, _ := parseAssignment(encodeTopics(slices.Collect(maps.Keys(assigned)), everyTopic, assigned))
			if !maps.EqualFunc(again, assigned, slices.Equal) {
				t.Fatalf("the assignment %v is read back as %v", assigned, again)
			}
		}
	})
}

func stateOf(t testing.TB, m *Machine) []byte {
	t.Helper()
	c, err := m.Checkpoint()
	if err != nil {
		t.Fatal(err)
	}
	state, err := c.Sync()
	if err != nil {
		t.Fatal(err)
	}
	return state
}
