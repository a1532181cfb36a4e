package group

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func rangesOf(bits []bool) (ranges []Range) {
	for i, set := range bits {
		switch n := len(ranges); {
		case !set:
		case n > 0 && ranges[n-1].To == int64(i):
			ranges[n-1].To++
		default:
			ranges = append(ranges, Range{From: int64(i), To: int64(i) + 1})
		}
	}
	return ranges
}

func checkSet(t *testing.T, s *rangeSet, bits []bool) {
	t.Helper()
	want := rangesOf(bits)
	if got := slices.Collect(s.from(0)); !slices.Equal(got, want) || s.count != len(want) {
		t.Fatalf("the set has %d ranges and counts %d, the model has %d", len(got), s.count, len(want))
	}
	var covered, lastEnd int64
	for i, set := range bits {
		if i > 0 && bits[i-1] && !set {
			lastEnd = int64(i)
		}
		if end, ok := s.endBefore(int64(i)); end != lastEnd || ok != (lastEnd > 0) {
			t.Fatalf("endBefore(%d) = %d, want %d", i, end, lastEnd)
		}
		if set {
			covered++
		}
		if skipped := s.skip(int64(i)) != int64(i); skipped != set {
			t.Fatalf("skip(%d) moved: %t", i, skipped)
		}
	}
	if s.covered != covered {
		t.Fatalf("covered is %d, want %d", s.covered, covered)
	}
}

func TestRangeSetMatchesABitmapAndSnapshotsStayPut(t *testing.T) {
	const size = 10_000
	for seed := range uint64(10) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var set, snapshot rangeSet
		bits, snapshotBits := make([]bool, size), make([]bool, size)
		for step := range 6000 {
			from, length := rng.IntN(size-1), 1
			switch rng.IntN(1500) {
			case 0:
				length = rng.IntN(2000) + 1
			case 1:
				from /= 4
				end := int(set.dropThrough(int64(from)))
				if want := from + slices.Index(bits[from:], false); end != want {
					t.Fatalf("seed %d: dropThrough(%d) = %d, want %d", seed, from, end, want)
				}
				clear(bits[:end])
				continue
			}
			to := min(from+length, size-1)
			set.add(Range{From: int64(from), To: int64(to)})
			for i := from; i < to; i++ {
				bits[i] = true
			}
			if step%1000 == 0 {
				checkSet(t, &snapshot, snapshotBits)
				snapshot, snapshotBits = set.snapshot(), slices.Clone(bits)
			}
		}
		checkSet(t, &set, bits)
		decoded, err := decodeRanges(set.encode())
		if err != nil {
			t.Fatal(err)
		}
		checkSet(t, &decoded, bits)
	}
}

func FuzzDecodeRanges(f *testing.F) {
	f.Add([]byte{3, 1, 2, 200, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := decodeRanges(data)
		if err != nil {
			return
		}
		again, err := decodeRanges(s.encode())
		if err != nil || !bytes.Equal(again.encode(), s.encode()) || again.count != s.count {
			t.Fatalf("%x does not survive a round trip: %v", data, err)
		}
	})
}

func FuzzConsumerProtocol(f *testing.F) {
	f.Add(subscription("orders", "refunds"))
	f.Fuzz(func(t *testing.T, data []byte) {
		topics, _ := subscribedTopics(data)
		assigned := (&Description{ProtocolType: consumerProtocol}).Assigned(&MemberInfo{Assignment: data})
		if len(topics) > len(data) || len(assigned) > len(data) {
			t.Fatalf("%d bytes gave %d topics and %d assigned", len(data), len(topics), len(assigned))
		}
	})
}
