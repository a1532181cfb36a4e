package segment

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// repairAndCompare repairs h's disk, and checks that all is as it was but for the offsets reported lost.
func (h *harness) repairAndCompare(fs *memfs.FS) []*inspect.Finding {
	t := h.t
	in := &inspect.Inspector{FS: fs, Repair: true, Root: "data", Aside: "data/damaged"}
	state, err := Verify(in, dir, h.savedState, []int64{h.saved.end})
	check(t, err)
	after := &harness{t: t, saved: h.saved, savedState: state}
	check(t, after.open(fs.PowerCut(memfs.DropUnsynced, 0), tiny))

	want := slices.DeleteFunc(slices.Clone(h.saved.batches), func(b batch.Batch) bool {
		return slices.ContainsFunc(in.Findings, func(f *inspect.Finding) bool {
			return f.Offsets != nil && b.BaseOffset() >= f.Offsets.From && b.BaseOffset() < f.Offsets.To
		})
	})
	aborts, err := after.log.Aborted(0, h.saved.end)
	check(t, err)
	unmarked, end := slices.Clone(aborts), int64(0)
	check(t, after.log.Scan(0, h.saved.end, func(b batch.Batch) error {
		unmarked = slices.DeleteFunc(unmarked, func(e txnindex.Entry) bool { return b.Control() && e.LastOffset == b.BaseOffset() })
		if end = b.NextOffset(); len(want) > 0 && bytes.Equal(b, want[0]) {
			want = want[1:]
		} else if !b.Control() {
			t.Fatalf("the batch at %d was never written", b.BaseOffset())
		}
		return nil
	}))
	if len(want) > 0 || len(unmarked) > 0 || end != h.saved.end || !slices.Equal(aborts, h.saved.aborts) {
		t.Fatalf("%d batches went unreported, %v lost their markers, the log ends at %d of %d, and the aborts are %v", len(want), unmarked, end, h.saved.end, aborts)
	}

	again := &inspect.Inspector{FS: after.fs}
	if _, err := Verify(again, dir, state, nil); err != nil || len(again.Findings) > 0 || after.pool.Stats().IndexesRebuilt > 0 {
		t.Fatalf("after the repair: %v, %v", again.Findings, err)
	}
	return in.Findings
}

func TestRepairLosesOnlyWhatItReports(t *testing.T) {
	h := stored(t)
	path := h.path(LogSuffix)
	start := 0
	for _, b := range h.saved.batches {
		if b.BaseOffset() >= h.log.Segments()[0].End {
			break
		}
		for _, at := range []int{7, 11, 15, 16, 18, 22, 26, 42, len(b) - 1} {
			fs := h.damaged(path, flip(start+at))
			findings := h.repairAndCompare(fs)
			if len(findings) != 1 || findings[0].Path != path || findings[0].Aside == "" {
				t.Fatalf("a flip in byte %d gave %+v", start+at, findings)
			}
			if lost := *findings[0].Offsets; at == len(b)-1 && (lost.From != b.BaseOffset() || lost.To > b.NextOffset()+4) {
				t.Fatalf("a flip in the records at %d to %d lost %+v", b.BaseOffset(), b.LastOffset(), lost)
			}
		}
		start += len(b)
	}
	for _, change := range []func([]byte) []byte{halve, lose} {
		if findings := h.repairAndCompare(h.damaged(path, change)); len(findings) != 1 {
			t.Fatalf("got %+v", findings)
		}
	}
}

func TestRepairOfAnIndexLosesNothing(t *testing.T) {
	h := stored(t)
	for _, suffix := range []string{SeekSuffix, TxnSuffix} {
		for _, change := range []func([]byte) []byte{lose, halve, flip(1), flip(30)} {
			findings := h.repairAndCompare(h.damaged(h.path(suffix), change))
			if len(findings) != 1 || findings[0].Path != h.path(suffix) || findings[0].Loss != "" {
				t.Fatalf("%s: got %+v", suffix, findings)
			}
		}
	}
}

func TestCheckOfARunningLogReportsBatchesAndRebuildsIndexes(t *testing.T) {
	h := stored(t)
	for suffix, want := range map[string][2]int{LogSuffix: {1, 0}, SeekSuffix: {0, 1}, TxnSuffix: {0, 1}} {
		after, err := h.damage(h.path(suffix), flip(30))
		in := new(inspect.Inspector)
		check(t, errors.Join(err, after.log.Check(in)))
		if got := [2]int{len(in.Findings), int(after.pool.Stats().IndexesRebuilt)}; got != want {
			t.Errorf("%s: got %v findings and rebuilds, want %v", suffix, got, want)
		}
	}

	// A segment that is deleted under the check is not damage.
	in := &inspect.Inspector{Pace: func(int64) error {
		_, err := h.log.DropBefore(h.end)
		return errors.Join(err, h.checkpoint())
	}}
	if err := h.log.Check(in); err != nil || len(in.Findings) > 0 {
		t.Errorf("got %+v, %v", in.Findings, err)
	}
}
