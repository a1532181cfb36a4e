package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
)

// cursorStory is one case's topic, which starts with the records 0 to 9, a second apart.
type cursorStory struct {
	*testing.T
	name   string // of both the topic and its cursor
	topic  *oncelog.Topic
	log    oncelog.Log
	delete func() error
}

var firstTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestCursorConformance(t *testing.T) {
	t.Run("library", func(t *testing.T) { conformCursors(t, openLibrary(t)) })
	t.Run("client", func(t *testing.T) { conformCursors(t, dialAddress(t, oncelogtest.Start(t).URL())) })
}

func conformCursors(t *testing.T, store *oncelog.Store) {
	for name, story := range map[string]func(cursorStory){
		"acknowledge": acknowledges, "wait": waitsForRecords, "move": seeksAndSkips, "fence": fencesReaders,
		"miss": tellsWhatWasMissed, "hold": holdsDataBack, "evict": isEvicted, "refuse": refusesMistakes,
	} {
		t.Run(name, func(t *testing.T) {
			topic, err := store.CreateTopic(t.Context(), name, oncelog.TopicOptions{})
			succeed(t, err)
			s := cursorStory{t, name, topic, topic.Partition(0), func() error { return store.DeleteCursor(t.Context(), name) }}
			records := valued(strings.Split("0123456789", "")...)
			for i := range records {
				records[i].Time = firstTime.Add(time.Duration(i) * time.Second)
			}
			succeed(t, errorOf(s.log.Append(t.Context(), records...)))
			story(s)
		})
	}
}

func (s cursorStory) open(opts ...oncelog.CursorOption) oncelog.Cursor {
	s.Helper()
	c, err := s.log.Cursor(s.Context(), s.name, opts...)
	succeed(s.T, err)
	return c
}

// gives checks one poll's records, whose values are single characters.
func (s cursorStory) gives(c oncelog.Cursor, limit int, want string) {
	s.Helper()
	records, err := c.Poll(s.Context(), limit)
	got := ""
	for _, r := range records {
		got += string(r.Value)
	}
	if err != nil || got != want {
		s.Fatalf("the cursor gave %q, %v; want %q", got, err, want)
	}
}

func (s cursorStory) owes(c oncelog.Cursor, position, records, missed int64) {
	s.Helper()
	got, err := c.Backlog(s.Context())
	if want := (oncelog.Backlog{Position: position, Records: records, Bytes: got.Bytes, Missed: missed}); err != nil || got != want || (got.Bytes > 0) != (records > 0) {
		s.Fatalf("the backlog is %+v, %v; want %+v", got, err, want)
	}
}

func acknowledges(s cursorStory) {
	ctx, c := s.Context(), s.open()
	s.gives(c, 4, "0123")
	s.gives(c, 100, "456789")
	s.gives(c, 100, "")
	s.owes(c, 0, 10, 0)
	succeed(s.T, c.MarkDelete(ctx, 1))
	succeed(s.T, c.Ack(ctx, 7, 3, 4))
	s.owes(c, 2, 5, 0)
	c.Rewind()
	s.gives(c, 2, "25")
	s.gives(c, 100, "689")
	succeed(s.T, c.Ack(ctx, 2))
	c = s.open(oncelog.StartAt(oncelog.Latest()))
	s.owes(c, 5, 4, 0)
	s.gives(c, 100, "5689")
	succeed(s.T, c.MarkDelete(ctx, 9))
	succeed(s.T, c.MarkDelete(ctx, 3))
	s.owes(c, 10, 0, 0)
}

func waitsForRecords(s cursorStory) {
	c := s.open(oncelog.StartAt(oncelog.Latest()))
	brief, cancel := context.WithTimeout(s.Context(), 20*time.Millisecond)
	defer cancel()
	if records, err := c.Next(brief, 1); err == nil {
		s.Fatalf("at the end, Next gave %v", records)
	}
	for want, wake := range []func() error{
		func() error { return errorOf(s.log.Append(s.Context(), valued("a")...)) },
		func() error { return c.Seek(s.Context(), oncelog.AtOffset(3)) },
	} {
		woken := make(chan error, 1)
		time.AfterFunc(10*time.Millisecond, func() { woken <- wake() })
		records, err := c.Next(s.Context(), 1)
		if succeed(s.T, errors.Join(err, <-woken)); records[0].Offset != []int64{10, 3}[want] {
			s.Fatalf("Next woke with %v", records)
		}
	}
}

func seeksAndSkips(s cursorStory) {
	ctx, c := s.Context(), s.open(oncelog.StartAt(oncelog.AtOffset(8)))
	s.gives(c, 100, "89")
	succeed(s.T, c.Ack(ctx, 9))
	succeed(s.T, c.Seek(ctx, oncelog.AtTime(firstTime.Add(6500*time.Millisecond))))
	s.gives(c, 100, "789")
	succeed(s.T, c.Seek(ctx, oncelog.Earliest()))
	succeed(s.T, c.Ack(ctx, 1, 2, 5))
	for _, step := range []struct{ n, skipped, position, left int64 }{{0, 0, 0, 7}, {2, 2, 4, 5}, {1, 1, 6, 4}, {100, 4, 10, 0}, {1, 0, 10, 0}} {
		if skipped, err := c.Skip(ctx, step.n); err != nil || skipped != step.skipped {
			s.Fatalf("Skip(%d) = %d, %v; want %d", step.n, skipped, err, step.skipped)
		}
		s.owes(c, step.position, step.left, 0)
	}
	s.gives(c, 100, "")
}

func fencesReaders(s cursorStory) {
	ctx, first, second := s.Context(), s.open(), s.open()
	failWith(s.T, oncelog.ErrCursorFenced, errorOf(first.Next(ctx, 1)))
	failWith(s.T, oncelog.ErrCursorFenced, first.MarkDelete(ctx, 9))
	failWith(s.T, oncelog.ErrCursorFenced, first.Seek(ctx, oncelog.Latest()))
	failWith(s.T, oncelog.ErrCursorFenced, errorOf(first.Skip(ctx, 1)))
	s.gives(second, 2, "01")
	succeed(s.T, s.delete())
	failWith(s.T, oncelog.ErrCursorFenced, second.Ack(ctx, 0))
	failWith(s.T, oncelog.ErrCursorNotFound, s.delete())
}

func (s cursorStory) misses(c oncelog.Cursor, count, next int64) {
	s.Helper()
	_, err := c.Next(s.Context(), 1)
	failWith(s.T, oncelog.ErrOutOfRange, err)
	if missed, ok := errors.AsType[*oncelog.MissedError](err); !ok || missed.Count != count || missed.Next != next {
		s.Fatalf("got %v, want %d missed before offset %d", err, count, next)
	}
}

func tellsWhatWasMissed(s cursorStory) {
	ctx, c := s.Context(), s.open()
	succeed(s.T, c.Ack(ctx, 0, 3, 7))
	succeed(s.T, s.log.TruncateBefore(ctx, 6))
	s.owes(c, 1, 3, 4)
	s.misses(c, 4, 6)
	c = s.open() // A reader that died before it could go on is told again.
	s.misses(c, 4, 6)
	s.gives(c, 100, "689")
	s.owes(c, 6, 3, 0)
	failWith(s.T, oncelog.ErrOutOfRange, c.Seek(ctx, oncelog.AtOffset(5)))
}

func holdsDataBack(s cursorStory) {
	ctx, c := s.Context(), s.open()
	succeed(s.T, s.topic.Alter(ctx, map[string]string{"retention.cursors": "consume"}))
	succeed(s.T, c.Ack(ctx, 0, 1, 2, 8))
	if trimmed, err := s.log.Trim(ctx); err != nil || trimmed.Start != 3 || !strings.Contains(trimmed.HeldBy, s.name) {
		s.Fatalf("Trim gave %+v, %v", trimmed, err)
	}
	succeed(s.T, c.Seek(ctx, oncelog.Earliest()))
	s.gives(c, 100, "3456789")
}

func isEvicted(s cursorStory) {
	ctx, c := s.Context(), s.open()
	succeed(s.T, s.topic.Alter(ctx, map[string]string{"retention.cursors": "wait", "backlog.quota.bytes": "1", "segment.bytes": "100"}))
	succeed(s.T, errorOf(s.log.Trim(ctx)))
	_, err := s.log.Append(ctx, valued("a")...)
	if failWith(s.T, oncelog.ErrBacklogQuota, err); !strings.Contains(err.Error(), s.name) {
		s.Fatalf("%q does not name the cursor", err)
	}
	succeed(s.T, s.topic.Alter(ctx, map[string]string{"backlog.quota.policy": "evict", "backlog.quota.bytes": "100"}))
	succeed(s.T, errorOf(s.log.Append(ctx, valued("b")...)))
	succeed(s.T, errorOf(s.log.Trim(ctx)))
	s.misses(c, 10, 10)
	s.gives(c, 100, "b")
}

func refusesMistakes(s cursorStory) {
	ctx := s.Context()
	failWith(s.T, oncelog.ErrOutOfRange, errorOf(s.log.Cursor(ctx, s.name, oncelog.StartAt(oncelog.AtOffset(11)))))
	failWith(s.T, oncelog.ErrTopicNotFound, errorOf(s.topic.Partition(1).Cursor(ctx, s.name)))
	c := s.open()
	for _, err := range []error{c.Ack(ctx, 0, 10), c.Ack(ctx, -1), c.MarkDelete(ctx, 10), c.MarkDelete(ctx, -1), c.Seek(ctx, oncelog.AtOffset(11))} {
		failWith(s.T, oncelog.ErrOutOfRange, err)
	}
	for i, err := range []error{
		errorOf(s.log.Cursor(ctx, "")), errorOf(c.Next(ctx, 0)), errorOf(c.Skip(ctx, -1)), c.Seek(ctx, oncelog.Position{}),
		c.Seek(ctx, oncelog.AtOffset(-5)), c.Ack(ctx, make([]int64, 100_001)...),
	} {
		if err == nil {
			s.Errorf("mistake %d was accepted", i)
		}
	}
	s.owes(c, 0, 10, 0)
}

func TestAMillionHolesSurviveARestart(t *testing.T) {
	const holes, step = 1 << 20, 1 << 16
	ctx, dir := t.Context(), t.TempDir()
	open := func() (*oncelog.Store, oncelog.Log, oncelog.Cursor) {
		store, err := oncelog.Open(dir, nil)
		succeed(t, err)
		topic, err := store.EnsureTopic(ctx, "t", oncelog.TopicOptions{})
		succeed(t, err)
		c, err := topic.Partition(0).Cursor(ctx, "c")
		succeed(t, err)
		return store, topic.Partition(0), c
	}
	store, log, c := open()
	records := slices.Repeat(valued("x"), step)
	for from := int64(0); from <= 2*holes; from += step {
		succeed(t, errorOf(log.Append(ctx, records...)))
		var odd []int64
		for offset := from + 1; offset < from+step; offset += 2 {
			odd = append(odd, offset)
		}
		if from < 2*holes {
			succeed(t, c.Ack(ctx, odd...))
		} else {
			failWith(t, oncelog.ErrTooManyHoles, c.Ack(ctx, odd[0]))
		}
	}
	succeed(t, store.Close())

	store, _, c = open()
	defer store.Close() //nolint:errcheck // Nothing more is written.
	for want := int64(0); want < 2*holes+step; {
		got, err := c.Next(ctx, step)
		succeed(t, err)
		for _, r := range got {
			if r.Offset != want {
				t.Fatalf("the cursor gave offset %d, want %d", r.Offset, want)
			}
			if want++; want < 2*holes {
				want++
			}
		}
	}
}
