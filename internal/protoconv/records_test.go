package protoconv

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
)

func TestEveryClassHasAStatusAndCodesSurvive(t *testing.T) {
	for class := range fault.ClassDataLoss + 1 {
		if statusOfClass[class] == 0 {
			t.Errorf("class %d has no status", class)
		}
	}
	status, _ := errors.AsType[*connect.Error](Error(fmt.Errorf("key \xff: %w", fault.New(fault.DiskFull, "full"))))
	if got := Fault(status); !errors.Is(got, fault.DiskFull) || got.Message != "key \uFFFD: full" {
		t.Errorf("got %#v", got)
	}
}

func encode(t testing.TB, m proto.Message) []byte {
	data, err := Codec{}.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// FuzzCodec holds the fast decoder to the generic one.
func FuzzCodec(f *testing.F) {
	records := FromRecords([]record.Record{
		{Partition: -1, Offset: 300, Time: time.Unix(5, 6), Key: []byte{}, Value: []byte("v"), ID: "i"},
		{Time: time.Unix(5, 6)}, {Time: time.Unix(0, 0), Value: []byte{}}, {Key: []byte("k"), Headers: []record.Header{{Key: "h"}}},
	})
	f.Add(encode(f, &oncelogv1.AppendRequest{Topic: "t", Records: records, Writer: 7}))
	f.Add(encode(f, &oncelogv1.ReadResponse{Records: records, Ends: map[int32]int64{1: 2}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, got := range []proto.Message{new(oncelogv1.AppendRequest), new(oncelogv1.ReadResponse)} {
			want, input := proto.Clone(got), append([]byte{}, data...)
			wantErr, err := proto.Unmarshal(data, want), Codec{}.Unmarshal(input, got)
			clear(input)
			if (err == nil) != (wantErr == nil) || (err == nil && !proto.Equal(got, want)) {
				t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
			}
		}
	})
}

func TestDecodingDoesNotAllocateForEachRecord(t *testing.T) {
	records := make([]record.Record, 1000)
	for i := range records {
		records[i] = record.Record{Offset: int64(i), Time: time.Unix(5, 6), Key: []byte("k"), Value: []byte("v"), ID: "i"}
	}
	data := encode(t, &oncelogv1.ReadResponse{Records: FromRecords(records)})
	if n := testing.AllocsPerRun(3, func() { _ = Codec{}.Unmarshal(data, new(oncelogv1.ReadResponse)) }); n > 20 {
		t.Errorf("%v allocations", n)
	}
}
