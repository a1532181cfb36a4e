package oncelog_test

import (
	"iter"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/oncelog/oncelog"
)

func TestSelectionsMatchAPlainFilter(t *testing.T) {
	ctx := t.Context()
	topic := newTopic(t, oncelog.TopicOptions{Partitions: 3, SegmentBytes: 1024})
	start := time.Now().Add(-time.Hour)
	at := func(i int) time.Time { return start.Add(time.Duration(i) * 300 * time.Microsecond) }
	var all []oncelog.Record
	for i := range 200 {
		all = append(all, oncelog.Record{Time: at(i), Key: []byte(strconv.Itoa(i * i % 11)), Value: []byte(strconv.Itoa(i))})
	}
	for chunk := range slices.Chunk(all, 17) {
		must(topic.Append(ctx, chunk...))
	}
	rapid.Check(t, func(t *rapid.T) {
		from, to := rapid.IntRange(-1, 201).Draw(t, "from"), rapid.IntRange(-1, 201).Draw(t, "to")
		last := rapid.IntRange(0, 210).Draw(t, "last")
		key := rapid.SampledFrom([]string{"", "", "0", "1", "absent"}).Draw(t, "key")
		opts := []oncelog.ReadOption{oncelog.FromTime(at(from)), oncelog.ToTime(at(to)), oncelog.Last(int64(last))}
		if key != "" {
			opts = append(opts, oncelog.WithKey([]byte(key)))
		}
		var want []string
		for i, rec := range all {
			if i >= from && i < to && (key == "" || key == string(rec.Key)) {
				want = append(want, string(rec.Value))
			}
		}
		if last > 0 {
			want = want[max(0, len(want)-last):]
		}
		if got := valuesOf(topic.Read(ctx, opts...)); got != strings.Join(want, " ") {
			t.Fatalf("read %q, want %q", got, want)
		}
	})
}

func TestFollowingSeesNewRecordsAndNewPartitions(t *testing.T) {
	ctx := t.Context()
	topic := newTopic(t, oncelog.TopicOptions{})
	must(topic.Append(ctx, valueRecords("a", "b")...))
	next, stop := iter.Pull2(topic.Read(ctx, oncelog.Last(1), oncelog.Follow()))
	defer stop()
	expect := func(want string) {
		t.Helper()
		if rec, err, _ := next(); string(rec.Value) != want || err != nil {
			t.Fatalf("read %q, %v; want %q", rec.Value, err, want)
		}
	}
	expect("b")
	must(topic.Append(ctx, valueRecords("c")...))
	expect("c")
	check(topic.AddPartitions(ctx, 2))
	must(topic.Partition(1).Append(ctx, valueRecords("d")...))
	expect("d")
}

func TestFollowingHonoursTimesNotYetReached(t *testing.T) {
	ctx := t.Context()
	log := newTopic(t, oncelog.TopicOptions{}).Partition(0)
	start := time.Now()
	minute := func(n int) oncelog.Record {
		return oncelog.Record{Time: start.Add(time.Duration(n) * time.Minute), Value: []byte(strconv.Itoa(n))}
	}
	must(log.Append(ctx, minute(1)))
	var got []string
	for rec, err := range log.Read(ctx, oncelog.ToTime(minute(3).Time), oncelog.Follow()) {
		check(err)
		if got = append(got, string(rec.Value)); len(got) == 1 {
			must(log.Append(ctx, minute(2), minute(3), minute(4)))
		}
	}
	if !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("read %v", got)
	}
}

func TestDeletedRecordsAreNeverSkippedSilently(t *testing.T) {
	ctx := t.Context()
	log := newTopic(t, oncelog.TopicOptions{}).Partition(0)
	must(log.Append(ctx, valueRecords("a", "b", "c")...))
	check(log.TruncateBefore(ctx, 2))
	wantValues(t, log.Read(ctx), "c")
	wantValues(t, log.Read(ctx, oncelog.Last(5)), "c")
	wantValues(t, log.Read(ctx, oncelog.FromOffset(3)), "")
	for _, offset := range []int64{0, 4} {
		var last error
		for _, last = range log.Read(ctx, oncelog.FromOffset(offset)) {
		}
		wantError(t, last, oncelog.ErrOutOfRange, "t-0")
	}
}
