package record

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestRoutingAgreesWithAKafkaClient(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	theirs := kgo.StickyKeyPartitioner(nil).ForTopic("t")
	for size := range 200 {
		key := make([]byte, size%40)
		_, _ = random.Read(key)
		if got, want := PartitionOf(key, 997), theirs.Partition(&kgo.Record{Key: key}, 997); int(got) != want {
			t.Fatalf("key %x goes to %d, and franz-go's murmur2 says %d", key, got, want)
		}
	}
}

func TestKeyRoutesBeforeID(t *testing.T) {
	byKey, _ := (&Record{Key: []byte("a"), ID: "b"}).Route(1000)
	byID, _ := (&Record{ID: "a"}).Route(1000)
	if _, routed := new(Record).Route(1000); byKey != PartitionOf([]byte("a"), 1000) || byID != byKey || routed {
		t.Fatalf("by key %d, by ID %d, with neither %v", byKey, byID, routed)
	}
}

var now = time.Date(2026, 3, 10, 0, 0, 0, 0, time.UTC)

func TestPositions(t *testing.T) {
	for text, want := range map[string]Position{
		"": {}, "earliest": Earliest, "latest": Latest, "17": AtOffset(17), "-5d": AtTime(now.AddDate(0, 0, -5)),
		"2026-03-10T01:00:00.000000001+01:00": AtTime(now.Add(1)),
	} {
		if got, err := ParsePosition(text, now); got != want || err != nil {
			t.Errorf("%q is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"-5", "-0", "+5", "5d", "yesterday", "2026-03-10", "9223372036854775808"} {
		if got, err := ParsePosition(text, now); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func FuzzPosition(f *testing.F) {
	for _, seed := range []string{"latest", "12", "-1w", "9999-01-01T00:00:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParsePosition(text, now)
		if err != nil {
			return
		}
		if again, err := ParsePosition(p.String(), now); again != p || err != nil {
			t.Fatalf("%q is %v, which reads back as %v, %v", text, p, again, err)
		}
	})
}
