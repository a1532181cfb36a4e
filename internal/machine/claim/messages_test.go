package claim

import (
	"reflect"
	"testing"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

func FuzzRequest(f *testing.F) {
	attempt := Attempt{Partition: 7, Number: 1 << 61}
	want := Request{
		Verdicts: []Verdict{{Ref: Ref{Attempt: attempt, Ticket: Ticket{Home: 8, Index: 9}}, Fate: InTxn, Txn: Txn{ProducerID: 3, Number: 4}}},
		Wants:    []Want{{Attempt: attempt, Since: 5, Prints: idstore.Prints{Generation: 2, Width: 2, Data: make([]byte, 64)}}},
	}
	var got Request
	if err := got.DecodeCompact(want.AppendCompact(nil)); err != nil || !reflect.DeepEqual(got, want) {
		f.Fatalf("got %+v, %v", got, err)
	}
	f.Add(want.AppendCompact(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Request
		if first.DecodeCompact(data) != nil {
			return
		}
		if err := second.DecodeCompact(first.AppendCompact(nil)); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

func FuzzGrant(f *testing.F) {
	const records = 100
	want := &Grant{Term: 1, Number: 2, Since: 3, Tickets: []Ticket{{Home: 4, Index: 5}}, IDs: 90, Duplicates: []int32{0, 1, 99}, Retired: []uint64{6}}
	if got := ReadGrant(&codec.Decoder{Data: want.AppendTo(nil)}, records); !reflect.DeepEqual(got, want) {
		f.Fatalf("got %+v", got)
	}
	f.Add(want.AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		d := codec.Decoder{Data: data}
		g, last := ReadGrant(&d, records), int32(-1)
		for _, index := range g.Duplicates {
			if d.Err() == nil && (index <= last || index >= records) {
				t.Fatalf("the duplicates are %v", g.Duplicates)
			}
			last = index
		}
	})
}
