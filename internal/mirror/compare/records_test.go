package compare

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
)

// fakeLog gives out three records at a time, and calls meanwhile before each read.
type fakeLog struct {
	records   []record.Record
	start     int64
	meanwhile func()
}

// logOf reads "0:a=1 2:b", where a key with no value is a tombstone, and ">2" sets the start.
func logOf(text string) *fakeLog {
	l := &fakeLog{meanwhile: func() {}}
	for word := range strings.FieldsSeq(text) {
		offset, rest, _ := strings.Cut(strings.TrimPrefix(word, ">"), ":")
		n, _ := strconv.ParseInt(offset, 10, 64)
		key, value, live := strings.Cut(rest, "=")
		r := record.Record{Offset: n, Key: []byte(key), Time: time.UnixMilli(n)}
		if live {
			r.Value = []byte(value)
		}
		if word[0] == '>' {
			l.start = n
		} else {
			l.records = append(l.records, r)
		}
	}
	return l
}

func (l *fakeLog) read(_ context.Context, from int64) (page, error) {
	l.meanwhile()
	p := page{next: max(from, l.start), start: l.start, end: l.start}
	for _, r := range l.records {
		if p.end = max(p.end, r.Offset+1); r.Offset >= p.next && len(p.records) < 3 {
			p.records, p.next = append(p.records, r), r.Offset+1
		}
	}
	return p, nil
}

func (l *fakeLog) compact(before int64) {
	last := map[string]int64{}
	for _, r := range l.records {
		if r.Offset < before {
			last[string(r.Key)] = r.Offset
		}
	}
	l.records = slices.DeleteFunc(l.records, func(r record.Record) bool { return r.Offset < last[string(r.Key)] })
}

func differences(t *testing.T, theirs, ours *fakeLog, compacted bool, to int64, doubtsMax int) string {
	var found []string
	c := partitionCheck{
		theirs: side{read: theirs.read}, ours: side{read: ours.read}, compacted: compacted, tombstonesUntil: time.UnixMilli(2), doubtsMax: doubtsMax,
		passed: func(int64, bool) {}, differ: func(offset int64, problem string) { found = append(found, fmt.Sprint(offset, " ", problem)) },
	}
	if err := c.run(t.Context(), 0, to); err != nil {
		t.Fatal(err)
	}
	slices.Sort(found)
	return strings.Join(found, "; ")
}

func TestWhatCountsAsADifference(t *testing.T) {
	const missing, extra = " the source has a record that the copy does not", " the copy has a record that the source does not"
	for _, c := range []struct {
		theirs, ours string
		compacted    bool
		want         string
	}{
		{"0:a=1 3:b=2 10:c=3", "0:a=1 3:b=2", false, ""},
		{"0:a=1 3:b=2 9:c=3", "0:a=1 3:b=2", false, "9" + missing},
		{"0:a=1 1:a=2", "1:a=2", false, "0" + missing},
		{"0:a=1", "0:a=1 1:b=2", false, "1" + extra},
		{"1:a=1", "0:a=1", false, "0" + extra + "; 1" + missing},
		{">1 1:b=2", "0:a=1 1:b=2", false, ""},
		{"0:a=1 1:b=2", ">1 1:b=2", false, ""},
		{"0:a=", "0:a", false, "0 the values differ: 0 bytes at the source, null here"},
		{"0:a=1", "0:bb=1", false, "0 the keys differ: 1 bytes at the source, 2 bytes here"},
		{"0:a=1 1:a=2", "1:a=2", true, ""},
		{"12:a=2", "0:a=1", true, ""},
		{"0:a=1 1:b=2", "1:b=2", true, "0" + missing},
		{"1:b=2", "0:a=1 1:b=2", true, "0" + extra}, // The copy missed a tombstone that the source has since removed.
		{"", "0:a=1 1:a", true, ""},
		{"0:a=1 5:a", "0:a=1", true, "5" + missing}, // It is too young to have been removed.
	} {
		for _, doubtsMax := range []int{1, 100} {
			if got := differences(t, logOf(c.theirs), logOf(c.ours), c.compacted, 10, doubtsMax); got != c.want {
				t.Errorf("%q and %q: got %q, want %q", c.theirs, c.ours, got, c.want)
			}
		}
	}
}

func TestTimesAndHeadersAreCompared(t *testing.T) {
	base := record.Record{Time: time.Unix(1, 0), Headers: []record.Header{{Key: "a", Value: []byte{}}, {Key: "b"}}}
	for i, change := range []func(*record.Record){
		func(r *record.Record) { r.Time = time.Unix(1, 1) },
		func(r *record.Record) { r.ID = "x" },
		func(r *record.Record) { r.Headers[0].Value = nil },
		func(r *record.Record) { slices.Reverse(r.Headers) },
	} {
		other := base
		other.Headers = slices.Clone(base.Headers)
		if change(&other); difference(&base, &other) == "" {
			t.Errorf("change %d went unnoticed", i)
		}
	}
}

// Both sides are trimmed and compacted, and the source is written to, between any two reads. Only a planted loss is reported.
func TestLogsThatChangeMeanwhile(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		theirs, ours, next := logOf(""), logOf(""), int64(0)
		write := func() {
			theirs.records = append(theirs.records, record.Record{Offset: next, Key: fmt.Append(nil, random.IntN(12)), Value: []byte("v")})
			next += 1 + random.Int64N(2)
		}
		for range 60 {
			write()
		}
		to, want := next, ""
		ours.records = slices.Clone(theirs.records)
		if seed%2 == 0 {
			theirs.records[50].Key, want = []byte("lost"), fmt.Sprint(theirs.records[50].Offset, " the source has a record that the copy does not")
			ours.records = slices.Delete(ours.records, 50, 51)
		}
		theirs.meanwhile = func() {
			write()
			switch l := []*fakeLog{theirs, ours}[random.IntN(2)]; random.IntN(4) {
			case 0:
				l.compact(random.Int64N(next))
			case 1:
				l.start = max(l.start, random.Int64N(40))
			}
		}
		ours.meanwhile = theirs.meanwhile
		if got := differences(t, theirs, ours, true, to, 1+random.IntN(8)); got != want {
			t.Fatalf("seed %d: got %q, want %q", seed, got, want)
		}
	}
}
