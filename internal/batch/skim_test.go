package batch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/record"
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
