package batch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/model/record"
)

// sameWithoutSkimming compares Validate with itself: a visitor makes it decode every record.
func sameWithoutSkimming(t *testing.T, data []byte) {
	if len(data) >= HeaderSize {
		Batch(data).seal()
	}
	got := fmt.Sprint(Validate(bytes.Clone(data), nil))
	want := fmt.Sprint(Validate(bytes.Clone(data), func(*Record) error { return nil }))
	if got != want {
		t.Fatalf("skimming gives %s, and decoding %s, for %x", got, want, data)
	}
	if b, err := Check(data); err == nil && !b.Control() {
		sameRecordsAsNext(t, b)
	}
}

// sameRecordsAsNext holds the Decoder, which reads plain records by itself, to Iter.Next.
func sameRecordsAsNext(t *testing.T, b Batch) {
	used := slices.Repeat([]record.Record{{ID: "stale", Headers: []record.Header{{}}}}, 100)
	records, err := new(Decoder).Append(used[:0], b)
	var it Iter
	defer it.Close()
	for it.Reset(b); it.Next(); records = records[1:] {
		want := record.Record{Offset: it.Offset, Time: it.Time.Std(), Key: it.Key, Value: it.Value}
		if it.headerCount > 0 && len(records) > 0 {
			want.Headers = records[0].Headers
		}
		if len(records) == 0 || !reflect.DeepEqual(records[0], want) {
			t.Fatalf("record %d of %x is not decoded as %+v", it.Index, []byte(b), want)
		}
	}
	if len(records) > 0 || fmt.Sprint(err) != fmt.Sprint(it.Err()) {
		t.Fatalf("decoding %x gives %d more records and %v, where Next gives %v", []byte(b), len(records), err, it.Err())
	}
}

func TestPlainRecordsAreBuiltAsKafkaEncodesThem(t *testing.T) {
	edges := []int{-1, 0, 1, 56, 57, 58, 63, 64, 8180, 8181, 8182, 8191, 8192}
	field := func(n int) []byte {
		if n < 0 {
			return nil
		}
		return bytes.Repeat([]byte{'x'}, n)
	}
	var b Builder
	b.Reset(nil, Options{})
	b.Add(&record.Record{Time: start})
	for b.Count() < shortMax+100 {
		i := b.Count()
		want := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: int64(edges[i%13])}
		if i < 13*13*13 {
			want.Key, want.Value = field(edges[i/13%13]), field(edges[i/13/13])
		}
		want.Length = int32(len(want.AppendTo(nil)) - 1)
		b.buf = b.buf[:HeaderSize]
		b.Add(&record.Record{Time: start.Add(time.Duration(want.TimestampDelta64) * time.Millisecond), Key: want.Key, Value: want.Value})
		if !bytes.Equal(b.buf[HeaderSize:], want.AppendTo(nil)) {
			t.Fatalf("record %d, with %d bytes of key and %d of value, differs from Kafka's encoding", i, len(want.Key), len(want.Value))
		}
	}
}

// mostlyPlain builds a batch in which a few records are beyond skim in one way or another.
func mostlyPlain(random *rand.Rand) Batch {
	records := make([]record.Record, 1+random.IntN(80))
	at := time.UnixMilli(1e12)
	for i := range records {
		at = at.Add(time.Duration(random.IntN(3)) * time.Millisecond)
		r := record.Record{Time: at, Key: make([]byte, random.IntN(3)), Value: make([]byte, random.IntN(100))}
		switch random.IntN(60) {
		case 0:
			r.Key = nil
		case 1:
			r.Value = nil
		case 2:
			r.Value = make([]byte, 8180+random.IntN(20))
		case 3:
			r.Time = at.Add(-5 * time.Millisecond)
		case 4:
			r.Time = at.Add(time.Nanosecond)
		case 5:
			r.Headers = []record.Header{{Key: "h"}}
		case 6:
			at = at.Add(8 * time.Second)
		}
		records[i] = r
	}
	return Build(nil, records, Options{})
}

func TestSkimmingChangesNoVerdict(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		good := mostlyPlain(random)
		sameWithoutSkimming(t, good)
		for range 30 {
			damaged := bytes.Clone(good)
			damaged[HeaderSize+random.IntN(len(good)-HeaderSize)] ^= 1 << random.IntN(8)
			sameWithoutSkimming(t, damaged)
		}
	}
}

func FuzzSkim(f *testing.F) {
	for seed := range uint64(4) {
		f.Add([]byte(mostlyPlain(rand.New(rand.NewPCG(seed, 0)))))
	}
	f.Fuzz(func(t *testing.T, data []byte) { sameWithoutSkimming(t, bytes.Clone(data)) })
}

func BenchmarkValidatePlain(b *testing.B) {
	records := make([]record.Record, 150)
	for i := range records {
		records[i] = record.Record{Time: time.UnixMilli(1e12), Value: make([]byte, 100)}
	}
	data := Build(nil, records, Options{})
	for name, visit := range map[string]func(*Record) error{"skimmed": nil, "decoded": func(*Record) error { return nil }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(Validate(data, visit))
			}
		})
	}
}
