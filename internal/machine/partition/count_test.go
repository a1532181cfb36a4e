package partition

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/oncelog/oncelog/internal/base/settings"
)

// TestCountsAgreeWithReading holds Skip, NextData, Backlog and Deleted to the offsets that a
// plain read returns, in logs with gaps, markers and aborted records.
func TestCountsAgreeWithReading(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			r := newRig(t, settings.Values{"dedup.window.ms": "1h", "segment.bytes": fmt.Sprint(100 << random.IntN(6))})
			for n := 1; n < 40; n++ {
				ids := fmt.Sprintf("v#%d v#%d v#%d", random.IntN(60), random.IntN(60), random.IntN(60))
				switch random.IntN(4) {
				case 0:
					must(r.run(fmt.Sprintf("begin 1/0/%d", n)))
					must(r.run(fmt.Sprintf("append v v txn=1/0/%d", n)))
					must(r.run("produce " + ids))
					must(r.run(fmt.Sprintf("%s 1/0/%d", []string{"commit", "abort"}[random.IntN(2)], n)))
				case 1:
					must(r.run("append v v v"))
				default:
					must(r.run("produce " + ids))
				}
			}
			data := r.dataOffsets()
			cut := random.Int64N(r.p().Ends().Next / 2)
			mustCall(r, Truncate, TruncateRequest{Before: cut})
			ends, kept := r.p().Ends(), rank(data, cut)
			if kept > 0 && ends.Deleted != data[kept-1]+1 || kept == 0 && ends.Deleted != 0 {
				t.Fatalf("truncating %v at %d gave %+v", data, cut, ends)
			}
			checkCounts(t, r, random, data[kept:], ends)
		})
	}
}

func (r *rig) dataOffsets() (offsets []int64) {
	for req := (ReadRequest{To: -1, SkipDeleted: true}); ; {
		reply := mustCall(r, Read, req)
		for _, rec := range reply.Records {
			offsets = append(offsets, rec.Offset)
		}
		if req.From = reply.Next; len(reply.Records) == 0 {
			return offsets
		}
	}
}

// rank returns how many of offsets are below limit.
func rank(offsets []int64, limit int64) int {
	return sort.Search(len(offsets), func(i int) bool { return offsets[i] >= limit })
}

func checkCounts(t *testing.T, r *rig, random *rand.Rand, data []int64, ends Ends) {
	var asked, want []int64
	for from := ends.Deleted; from <= ends.Next; from++ {
		i, count := rank(data, from), 1+random.IntN(20)
		asked = append(asked, from)

		forward := SkipReply{Offset: from, Skipped: int64(min(count, len(data)-i))}
		if forward.Skipped > 0 {
			forward.Offset = data[i+int(forward.Skipped)-1] + 1
		}
		if got := mustCall(r, Skip, SkipRequest{From: from, Count: int64(count)}); *got != forward {
			t.Fatalf("skipping %d from %d in %v gave %+v", count, from, data, got)
		}
		back := mustCall(r, Skip, SkipRequest{From: from, Count: -int64(count)})
		if n := min(count, i); back.Skipped != int64(n) || n > 0 && back.Offset != data[i-n] {
			t.Fatalf("skipping back %d from %d in %v gave %+v", count, from, data, back)
		}
		to := from + int64(count)
		backlog := mustCall(r, Backlog, BacklogRequest{Spans: []Span{{From: from, To: to}, {From: to, To: -1}}})
		if backlog.Records != int64(len(data)-i) || (backlog.Bytes > 0) != (backlog.Records > 0) {
			t.Fatalf("the backlog from %d in %v is %+v", from, data, backlog)
		}
	}
	asked = append(asked, asked[len(asked)/2], asked[0], ends.Next+5000, asked[1])
	for _, from := range asked {
		next := max(from, ends.Stable)
		if i := rank(data, from); i < len(data) {
			next = data[i]
		}
		want = append(want, next)
	}
	if got := mustCall(r, NextData, Offsets{Offsets: asked}); !slices.Equal(got.Offsets, want) {
		t.Fatalf("the next data in %v from %v is\n%v, not\n%v", data, asked, got.Offsets, want)
	}
}
