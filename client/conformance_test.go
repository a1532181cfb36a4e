package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/oncelogtest"
)

func openLibrary(t *testing.T) *oncelog.Store {
	store, err := oncelog.Open(t.TempDir(), nil)
	succeed(t, err)
	t.Cleanup(func() { succeed(t, store.Close()) })
	return store
}

func dialAddress(t *testing.T, addresses string, opts ...client.Option) *client.Client {
	c, err := client.Dial(addresses, opts...)
	succeed(t, err)
	t.Cleanup(func() { succeed(t, c.Close()) })
	return c
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failWith(t *testing.T, want, err error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func valued(values ...string) []oncelog.Record {
	records := make([]oncelog.Record, len(values))
	for i, v := range values {
		records[i].Value = []byte(v)
	}
	return records
}

func collect(records iter.Seq2[oncelog.Record, error]) (all []oncelog.Record, err error) {
	for r, err := range records {
		if err != nil {
			return all, err
		}
		all = append(all, r)
	}
	return all, nil
}

// holds checks that records have the values in want, which has spaces between them.
func holds(t *testing.T, records iter.Seq2[oncelog.Record, error], want string) {
	t.Helper()
	all, err := collect(records)
	var values []string
	for _, r := range all {
		values = append(values, string(r.Value))
	}
	if got := strings.Join(values, " "); err != nil || got != want {
		t.Fatalf("read %.200q, %v; want %.200q", got, err, want)
	}
}

// The same stories must hold for the library and for the client.
func TestConformance(t *testing.T) {
	t.Run("library", func(t *testing.T) { conformAll(t, openLibrary(t)) })
	t.Run("client", func(t *testing.T) { conformAll(t, dialAddress(t, oncelogtest.Start(t).URL())) })
}

func TestABackupOverTheNetworkRestores(t *testing.T) {
	ctx, store := t.Context(), dialAddress(t, oncelogtest.Start(t).URL())
	topic, err := store.CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	succeed(t, errorOf(topic.Append(ctx, valued("a", "b")...)))
	backup, data := t.TempDir(), t.TempDir()
	succeed(t, store.Backup(ctx, backup))
	succeed(t, oncelog.Restore(ctx, backup, data))
	restored, err := oncelog.Open(data, nil)
	succeed(t, err)
	defer restored.Close()
	topic, err = restored.Topic(ctx, "t")
	succeed(t, err)
	holds(t, topic.Read(ctx), "a b")
}

func conformAll(t *testing.T, store *oncelog.Store) {
	for _, story := range []struct {
		name    string
		options oncelog.TopicOptions
		run     func(*testing.T, context.Context, *oncelog.Topic, oncelog.Log)
	}{
		{"exact", oncelog.TopicOptions{}, recordsComeBackExactly},
		{"selection", oncelog.TopicOptions{}, optionsSelect},
		{"follow", oncelog.TopicOptions{}, followersSeeNewRecords},
		{"async", oncelog.TopicOptions{}, asyncAppendsKeepOrder},
		{"expected", oncelog.TopicOptions{}, oneExpectedOffsetWins},
		{"writer", oncelog.TopicOptions{}, aWriterFencesOthers},
		{"duplicates", oncelog.TopicOptions{DedupWindow: time.Hour}, duplicatesAreStoredOnce},
		{"routing", oncelog.TopicOptions{Partitions: 5}, keysAreRouted},
		{"deleting", oncelog.TopicOptions{}, truncationAndRetentionDelete},
		{"cleaning", oncelog.TopicOptions{Compact: true}, cleaningAndErasingRemoveValues},
		{"refusals", oncelog.TopicOptions{Settings: map[string]string{"max.message.bytes": "2000", "message.timestamp.order": "ascending"}}, refusalsStoreNothing},
	} {
		t.Run(story.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			topic, err := store.CreateTopic(ctx, story.name, story.options)
			succeed(t, err)
			story.run(t, ctx, topic, topic.Partition(0))
		})
	}
	t.Run("transactions", func(t *testing.T) { transactionsAreAllOrNone(t, store) })
	t.Run("topics", func(t *testing.T) { topicsAreManaged(t, store) })
	t.Run("close", func(t *testing.T) { closeFinishesAppends(t, store) })
}

func recordsComeBackExactly(t *testing.T, ctx context.Context, _ *oncelog.Topic, log oncelog.Log) {
	at := time.Unix(1_700_000_000, 123_456_789)
	want := []oncelog.Record{
		{Time: at, Key: []byte{0xff}, Value: []byte{0, 0xfe}, Headers: []oncelog.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}, {Key: "", Value: []byte{}}}},
		{Offset: 1, Time: at.Add(1), Key: []byte{}, Value: []byte{}},
		{Offset: 2, Time: time.Unix(0, 0)},
	}
	for i := range 6 { // more than one message of the stream, and one batch of the log, can hold
		want = append(want, oncelog.Record{Offset: int64(3 + i), Time: at, Value: bytes.Repeat([]byte{byte(i)}, 900_000)})
	}
	succeed(t, errorOf(log.Append(ctx, want...)))
	got, err := collect(log.Read(ctx))
	if err != nil || len(got) != len(want) {
		t.Fatalf("read %d records, %v", len(got), err)
	}
	for i := range got {
		if got[i].Time.Equal(want[i].Time) {
			got[i].Time = want[i].Time
		}
		if len(got[i].Headers) == 0 {
			got[i].Headers = nil
		}
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Errorf("record %d came back as %.300s", i, fmt.Sprintf("%#v", got[i]))
		}
	}
}

func optionsSelect(t *testing.T, ctx context.Context, _ *oncelog.Topic, log oncelog.Log) {
	holds(t, log.Read(ctx), "")
	at := time.Unix(1_700_000_000, 0)
	records := valued("a", "b", "c", "d", "e")
	for i := range records {
		records[i].Time, records[i].Key = at.Add(time.Duration(i)), []byte{byte(i % 2)}
	}
	succeed(t, errorOf(log.Append(ctx, records...)))
	holds(t, log.Read(ctx, oncelog.FromOffset(1), oncelog.ToOffset(3)), "b c")
	holds(t, log.Read(ctx, oncelog.FromTime(at.Add(2)), oncelog.ToTime(at.Add(4))), "c d")
	holds(t, log.Read(ctx, oncelog.Last(2), oncelog.WithKey([]byte{0})), "c e")
	holds(t, log.Read(ctx, oncelog.WithKey([]byte{})), "")
	holds(t, log.Read(ctx, oncelog.From(oncelog.Latest())), "")
	failWith(t, oncelog.ErrOutOfRange, errorOf(collect(log.Read(ctx, oncelog.FromOffset(6)))))
	twice := log.Read(ctx, oncelog.Last(1))
	holds(t, twice, "e")
	holds(t, twice, "e")
}

func followersSeeNewRecords(t *testing.T, ctx context.Context, _ *oncelog.Topic, log oncelog.Log) {
	succeed(t, errorOf(log.Append(ctx, valued("0")...)))
	following, cancel := context.WithCancel(ctx)
	defer cancel()
	seen := 0
	for r, err := range log.Read(following, oncelog.Follow()) {
		if seen == 3 {
			failWith(t, context.Canceled, err)
		} else if err != nil || string(r.Value) != strconv.Itoa(seen) {
			t.Fatalf("got %q, %v", r.Value, err)
		}
		if seen++; seen < 3 {
			succeed(t, errorOf(log.Append(ctx, valued(strconv.Itoa(seen))...)))
		} else {
			cancel()
		}
	}
	if seen != 4 {
		t.Fatalf("the read ended after %d", seen)
	}
	holds(t, log.Read(ctx, oncelog.Follow(), oncelog.ToOffset(3)), "0 1 2")
	for _, err := range log.Read(ctx, oncelog.Follow()) {
		succeed(t, err)
		break // This must not wait for the stream to end.
	}
}

func asyncAppendsKeepOrder(t *testing.T, ctx context.Context, topic *oncelog.Topic, log oncelog.Log) {
	const count, bad = 500, 250
	var pending []oncelog.Pending
	var want []string
	var reused []byte
	for i := range count {
		reused = strconv.AppendInt(reused[:0], int64(i), 10)
		r := oncelog.Record{Value: reused}
		if i == bad {
			r.ID = "the topic has no window"
		} else {
			want = append(want, string(reused))
		}
		pending = append(pending, log.AppendAsync(r))
	}
	succeed(t, errorOf(topic.Partition(0).Append(ctx, valued("last")...)))
	for i, p := range slices.Delete(slices.Clone(pending), bad, bad+1) {
		if results, err := p.Wait(ctx); err != nil || len(results) != 1 || results[0].Offset != int64(i) {
			t.Fatalf("append %d gave %v, %v", i, results, err)
		}
	}
	failWith(t, oncelog.ErrInvalidRecord, errorOf(pending[bad].Wait(ctx)))
	holds(t, log.Read(ctx), strings.Join(append(want, "last"), " "))
}

func oneExpectedOffsetWins(t *testing.T, ctx context.Context, _ *oncelog.Topic, log oncelog.Log) {
	outcomes := make([]error, 8)
	var racers sync.WaitGroup
	for i := range outcomes {
		racers.Go(func() { _, outcomes[i] = log.AppendAt(ctx, 0, valued("a", "b")...) })
	}
	racers.Wait()
	if won := slices.DeleteFunc(outcomes, func(err error) bool { return errors.Is(err, oncelog.ErrOffsetConflict) }); len(won) != 1 || won[0] != nil {
		t.Fatalf("apart from conflicts, got %v", won)
	}
	end, err := log.Tell(ctx)
	succeed(t, err)
	failWith(t, oncelog.ErrOffsetConflict, errorOf(log.AppendAt(ctx, end+1, valued("x")...)))
	succeed(t, errorOf(log.AppendAt(ctx, end, valued("c")...)))
	holds(t, log.Read(ctx), "a b c")
}

func aWriterFencesOthers(t *testing.T, ctx context.Context, _ *oncelog.Topic, log oncelog.Log) {
	first, err := log.OpenWriter(ctx, oncelog.WriterName("first"))
	succeed(t, err)
	succeed(t, errorOf(first.Append(ctx, valued("a")...)))
	if _, err := log.Append(ctx, valued("x")...); !errors.Is(err, oncelog.ErrFenced) || !strings.Contains(err.Error(), "first") {
		t.Fatalf("another's append gave %v", err)
	}
	failWith(t, oncelog.ErrFenced, errorOf(log.OpenWriter(ctx)))

	second, err := log.OpenWriter(ctx, oncelog.TakeOver())
	succeed(t, err)
	failWith(t, oncelog.ErrFenced, errorOf(first.AppendAsync(valued("x")...).Wait(ctx)))
	succeed(t, first.Close())
	failWith(t, oncelog.ErrFenced, errorOf(log.Append(ctx, valued("x")...)))
	beforeClose := second.AppendAsync(valued("b")...)
	succeed(t, errors.Join(second.Close(), second.Close(), errorOf(beforeClose.Wait(ctx))))
	failWith(t, oncelog.ErrFenced, errorOf(second.Append(ctx, valued("x")...)))
	succeed(t, errorOf(log.Append(ctx, valued("c")...)))
	holds(t, log.Read(ctx), "a b c")
}

func duplicatesAreStoredOnce(t *testing.T, ctx context.Context, topic *oncelog.Topic, log oncelog.Log) {
	records := valued("a", "again", "b")
	records[0].ID, records[1].ID, records[2].ID = "\xff1", "\xff1", "2"
	results, err := log.Append(ctx, records...)
	if want := []oncelog.Result{{Offset: 0}, {Offset: -1, Duplicate: true}, {Offset: 1}}; err != nil || !slices.Equal(results, want) {
		t.Fatalf("got %v, %v", results, err)
	}
	if results, err = topic.Append(ctx, records[2]); err != nil || !results[0].Duplicate {
		t.Fatalf("got %v, %v", results, err)
	}
	if got, err := collect(log.Read(ctx)); err != nil || len(got) != 2 || got[0].ID != "\xff1" || got[1].ID != "2" {
		t.Fatalf("read %v, %v", got, err)
	}
}

func keysAreRouted(t *testing.T, ctx context.Context, topic *oncelog.Topic, _ oncelog.Log) {
	records := valued(strings.Split("abcdefghijklmnop", "")...)
	for i := range records {
		records[i].Key, records[i].Time = records[i].Value, time.Unix(1_700_000_000, int64(i))
	}
	results, err := topic.Append(ctx, records...)
	succeed(t, err)
	for i, r := range results {
		if r.Partition != record.PartitionOf(records[i].Key, 5) {
			t.Errorf("key %s went to partition %d", records[i].Key, r.Partition)
		}
	}
	holds(t, topic.Read(ctx, oncelog.Last(4)), "m n o p")
	failWith(t, oncelog.ErrTopicNotFound, errorOf(topic.Partition(5).Append(ctx, records[0])))
	succeed(t, topic.AddPartitions(ctx, 6))
	if _, err := topic.Partition(5).Append(ctx, records[0]); err != nil || topic.Partitions() != 6 {
		t.Fatalf("%d partitions, %v", topic.Partitions(), err)
	}
}

func truncationAndRetentionDelete(t *testing.T, ctx context.Context, topic *oncelog.Topic, log oncelog.Log) {
	records := valued("a", "b", "c")
	for i := range records {
		records[i].Time = time.Unix(1_700_000_000, int64(i))
	}
	succeed(t, errorOf(log.Append(ctx, records...)))
	failWith(t, oncelog.ErrOutOfRange, log.TruncateBefore(ctx, 4))
	failWith(t, oncelog.ErrOutOfRange, log.TruncateBefore(ctx, -1))
	succeed(t, log.TruncateBefore(ctx, 1))
	holds(t, log.Read(ctx), "b c")
	failWith(t, oncelog.ErrOutOfRange, errorOf(collect(log.Read(ctx, oncelog.FromOffset(0)))))
	if trimmed, err := log.Trim(ctx); err != nil || trimmed.Deleted || trimmed.Start != 1 || !trimmed.FirstTime.Equal(records[1].Time) {
		t.Fatalf("without retention, got %+v, %v", trimmed, err)
	}
	succeed(t, topic.Alter(ctx, map[string]string{"retention.ms": "1d"}))
	if trimmed, err := log.Trim(ctx); err != nil || trimmed.Start != 3 || !trimmed.FirstTime.IsZero() {
		t.Fatalf("with retention, got %+v, %v", trimmed, err)
	}
	if start, err := log.Start(ctx); err != nil || start != 3 {
		t.Fatalf("the log starts at %d, %v", start, err)
	}
}

func cleaningAndErasingRemoveValues(t *testing.T, ctx context.Context, topic *oncelog.Topic, log oncelog.Log) {
	records := valued("old", "new", "secret")
	records[0].Key, records[1].Key, records[2].Key = []byte("k"), []byte("k"), []byte("\xff")
	succeed(t, errorOf(log.Append(ctx, records...)))
	if cleaned, err := topic.Clean(ctx); err != nil || cleaned.RecordsRemoved != 1 || cleaned.ValuesErased != 0 {
		t.Fatalf("cleaning gave %+v, %v", cleaned, err)
	}
	holds(t, log.Read(ctx), "new secret")
	failWith(t, fault.InvalidRequest, errorOf(topic.Erase(ctx, nil)))
	if erased, err := topic.Erase(ctx, records[2].Key); err != nil || erased.ValuesErased != 1 {
		t.Fatalf("erasing gave %+v, %v", erased, err)
	}
	holds(t, log.Read(ctx), "new ") // The tombstone has no value.
}

func refusalsStoreNothing(t *testing.T, ctx context.Context, _ *oncelog.Topic, log oncelog.Log) {
	succeed(t, errorOf(log.Append(ctx, valued("a")...)))
	failWith(t, oncelog.ErrRecordTooLarge, errorOf(log.Append(ctx, valued("x", strings.Repeat("x", 3000))...)))
	failWith(t, oncelog.ErrInvalidTime, errorOf(log.Append(ctx, oncelog.Record{Time: time.Unix(1, 0), Value: []byte("x")})))
	failWith(t, fault.InvalidRequest, errorOf(log.Append(ctx)))
	log.AppendAsync(valued("b")...)
	failWith(t, fault.InvalidRequest, errorOf(log.AppendAsync().Wait(ctx)))
	succeed(t, errorOf(log.Append(ctx, valued("c")...)))
	holds(t, log.Read(ctx), "a b c")
}

func topicsAreManaged(t *testing.T, store *oncelog.Store) {
	ctx := t.Context()
	failWith(t, oncelog.ErrTopicNotFound, errorOf(store.Topic(ctx, "zz")))
	failWith(t, oncelog.ErrInvalidTopic, errorOf(store.CreateTopic(ctx, "../\xff", oncelog.TopicOptions{})))
	old, err := store.EnsureTopic(ctx, "zz", oncelog.TopicOptions{Partitions: 2})
	succeed(t, err)
	failWith(t, oncelog.ErrTopicExists, errorOf(store.CreateTopic(ctx, "zz", oncelog.TopicOptions{})))
	failWith(t, oncelog.ErrTopicExists, errorOf(store.EnsureTopic(ctx, "zz", oncelog.TopicOptions{Partitions: 3})))
	failWith(t, oncelog.ErrInvalidSetting, old.Alter(ctx, map[string]string{"retension.ms": "1"}))
	succeed(t, errorOf(store.EnsureTopic(ctx, "zz", oncelog.TopicOptions{Retention: time.Hour})))
	if values, err := old.Settings(ctx); err != nil || values["retention.ms"] != "3600000" {
		t.Fatalf("got %v, %v", values, err)
	}
	if all, err := store.Topics(ctx); err != nil || all[len(all)-1].Name() != "zz" || all[len(all)-1].Partitions() != 2 {
		t.Fatalf("got %v, %v", all, err)
	}

	succeed(t, store.DeleteTopic(ctx, "zz"))
	failWith(t, oncelog.ErrTopicNotFound, errorOf(old.Append(ctx, valued("x")...)))
	succeed(t, errorOf(store.CreateTopic(ctx, "zz", oncelog.TopicOptions{})))
	failWith(t, oncelog.ErrTopicNotFound, errorOf(old.Partition(0).Append(ctx, valued("x")...)))
	failWith(t, oncelog.ErrTopicNotFound, errorOf(collect(old.Read(ctx))))
}

func closeFinishesAppends(t *testing.T, store *oncelog.Store) {
	ctx := t.Context()
	topic, err := store.CreateTopic(ctx, "close", oncelog.TopicOptions{})
	succeed(t, err)
	log := topic.Partition(0)
	succeed(t, errorOf(log.Append(ctx, valued("a")...)))
	next, stop := iter.Pull2(log.Read(ctx, oncelog.Follow(), oncelog.Last(1)))
	defer stop()
	_, err, _ = next()
	succeed(t, err)

	pending := log.AppendAsync(valued("b")...)
	succeed(t, store.Close())
	succeed(t, errorOf(pending.Wait(ctx)))
	if _, err, _ = next(); err == nil {
		_, err, _ = next()
	}
	failWith(t, oncelog.ErrClosed, err)
	failWith(t, oncelog.ErrClosed, errorOf(log.Append(ctx, valued("x")...)))
	failWith(t, oncelog.ErrClosed, errorOf(log.AppendAsync(valued("x")...).Wait(ctx)))
}
