package oncelog_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/oncelog/oncelog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must is for calls whose failure is not what the test is about.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func openStore(t *testing.T, dir string) *oncelog.Store {
	store := must(oncelog.Open(dir, nil))
	t.Cleanup(func() { check(store.Close()) })
	return store
}

func newTopic(t *testing.T, opts oncelog.TopicOptions) *oncelog.Topic {
	return must(openStore(t, t.TempDir()).CreateTopic(t.Context(), "t", opts))
}

func valueRecords(values ...string) []oncelog.Record {
	records := make([]oncelog.Record, len(values))
	for i, v := range values {
		records[i].Value = []byte(v)
	}
	return records
}

// valuesOf joins what a read yields, an error included.
func valuesOf(read iter.Seq2[oncelog.Record, error]) string {
	var values []string
	for rec, err := range read {
		if err != nil {
			return strings.Join(append(values, "error: "+err.Error()), " ")
		}
		values = append(values, string(rec.Value))
	}
	return strings.Join(values, " ")
}

func wantValues(t *testing.T, read iter.Seq2[oncelog.Record, error], want string) {
	t.Helper()
	if got := valuesOf(read); got != want {
		t.Errorf("read %q, want %q", got, want)
	}
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

func TestRecordsAndSettingsSurviveReopening(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	store := openStore(t, dir)
	topic := must(store.CreateTopic(ctx, "orders", oncelog.TopicOptions{DedupWindow: time.Hour}))
	at := time.Date(2026, 1, 2, 3, 4, 5, 678901234, time.UTC)
	must(topic.Append(ctx, oncelog.Record{ID: "o-1", Time: at, Value: []byte("a")}))
	check(store.Close())

	topic = must(openStore(t, dir).Topic(ctx, "orders"))
	if again := must(topic.Append(ctx, oncelog.Record{ID: "o-1", Value: []byte("b")})); !again[0].Duplicate || again[0].Offset != -1 {
		t.Errorf("the repeat gave %+v", again)
	}
	wantValues(t, topic.Read(ctx), "a")
	for rec, err := range topic.Read(ctx) {
		check(err)
		if !rec.Time.Equal(at) || rec.ID != "o-1" || len(rec.Headers) != 0 {
			t.Errorf("read %+v", rec)
		}
	}
}

func TestDirectoryIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	store := openStore(t, dir)
	_, err := oncelog.Open(dir, nil)
	wantError(t, err, oncelog.ErrLocked, dir)
	check(store.Close())

	check(os.WriteFile(filepath.Join(dir, "identity"), []byte("oncelog format 99\n"), 0o644))
	_, err = oncelog.Open(dir, nil)
	wantError(t, err, oncelog.ErrNewerFormat, "format version 99")
}

func TestUnsafeTopicNamesAreRefused(t *testing.T) {
	store := openStore(t, t.TempDir())
	for _, name := range []string{"", ".", "..", "../x", "a/b", `a\b`, "a b", "é", "a\x00", strings.Repeat("x", 250)} {
		_, err := store.CreateTopic(t.Context(), name, oncelog.TopicOptions{})
		wantError(t, err, oncelog.ErrInvalidTopic, "name")
	}
	longest := must(store.CreateTopic(t.Context(), strings.Repeat("x", 249), oncelog.TopicOptions{}))
	must(longest.Append(t.Context(), valueRecords("a")...))
	if all := must(store.Topics(t.Context())); len(all) != 1 {
		t.Errorf("there are %d topics", len(all))
	}
}

func TestNothingOfADeletedTopicReachesItsNamesake(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	store := openStore(t, dir)
	opts := oncelog.TopicOptions{DedupWindow: time.Hour}
	old := must(store.CreateTopic(ctx, "t", opts))
	must(old.Append(ctx, oncelog.Record{ID: "1", Value: []byte("old")}))
	next, stop := iter.Pull2(old.Read(ctx, oncelog.Follow()))
	defer stop()
	_, _, _ = next()

	check(store.DeleteTopic(ctx, "t"))
	if _, err := os.Stat(filepath.Join(dir, "topics", "t-0")); !os.IsNotExist(err) {
		t.Errorf("the directory is still there: %v", err)
	}
	fresh := must(store.CreateTopic(ctx, "t", opts))
	must(fresh.Append(ctx, oncelog.Record{ID: "1", Value: []byte("new")}))

	_, err, _ := next()
	wantError(t, err, oncelog.ErrTopicNotFound, "deleted")
	_, err = old.Partition(0).Append(ctx, valueRecords("late")...)
	wantError(t, err, oncelog.ErrTopicNotFound, "deleted")
	wantValues(t, fresh.Read(ctx), "new")
}

func TestEnsureTopicBringsSettingsIntoEffect(t *testing.T) {
	ctx := t.Context()
	store := openStore(t, t.TempDir())
	must(store.EnsureTopic(ctx, "t", oncelog.TopicOptions{Partitions: 2, Retention: time.Hour}))
	topic := must(store.EnsureTopic(ctx, "t", oncelog.TopicOptions{DedupWindow: time.Microsecond}))
	if s := must(topic.Settings(ctx)); s["retention.ms"] != "3600000" || s["dedup.window.ms"] != "1" {
		t.Errorf("retention.ms=%s dedup.window.ms=%s", s["retention.ms"], s["dedup.window.ms"])
	}
	_, err := store.EnsureTopic(ctx, "t", oncelog.TopicOptions{Partitions: 3})
	wantError(t, err, oncelog.ErrTopicExists, "2 partitions, not 3")
	routed := must(store.CreateTopic(ctx, "routed", oncelog.TopicOptions{DedupWindow: time.Hour, Settings: map[string]string{"dedup.routing": "murmur2"}}))
	if err := routed.AddPartitions(ctx, 3); err == nil || !strings.Contains(err.Error(), "Set dedup.routing=any first") {
		t.Errorf("adding partitions gave %v", err)
	}
}

func TestNodeDefaultsReachExistingTopics(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	store := openStore(t, dir)
	_, err := must(store.CreateTopic(ctx, "t", oncelog.TopicOptions{})).Append(ctx, oncelog.Record{ID: "1", Value: []byte("a")})
	wantError(t, err, oncelog.ErrInvalidRecord, "dedup.window.ms")
	check(store.Close())

	store = must(oncelog.Open(dir, &oncelog.Options{Settings: map[string]string{"dedup.window.ms": "1h"}}))
	defer store.Close()
	topic := must(store.Topic(ctx, "t"))
	must(topic.Append(ctx, oncelog.Record{ID: "1", Value: []byte("a")}, oncelog.Record{ID: "1", Value: []byte("b")}))
	wantValues(t, topic.Read(ctx), "a")
}

func TestOneBadRecordStoresNothingInAnyPartition(t *testing.T) {
	topic := newTopic(t, oncelog.TopicOptions{Partitions: 4})
	var records []oncelog.Record
	for i := range 20 {
		records = append(records, oncelog.Record{Key: fmt.Append(nil, i), Value: []byte("v")})
	}
	records[13].Value = make([]byte, 2<<20)
	_, err := topic.Append(t.Context(), records...)
	wantError(t, err, oncelog.ErrRecordTooLarge, "record 13")
	wantValues(t, topic.Read(t.Context()), "")
}

func TestClosingEndsReadersAndRefusesCalls(t *testing.T) {
	ctx := context.Background()
	store := openStore(t, t.TempDir())
	log := must(store.CreateTopic(ctx, "t", oncelog.TopicOptions{})).Partition(0)
	must(log.Append(ctx, valueRecords("a")...))
	var last error
	for _, last = range log.Read(ctx, oncelog.Follow()) {
		go func() { check(store.Close()) }()
	}
	wantError(t, last, oncelog.ErrClosed, "closed")
	check(store.Close())
	_, err := log.Append(ctx, valueRecords("b")...)
	wantError(t, err, oncelog.ErrClosed, "closed")
	_, err = log.AppendAsync(valueRecords("b")...).Wait(ctx)
	wantError(t, err, oncelog.ErrClosed, "closed")
	_, err = store.Topic(ctx, "t")
	wantError(t, err, oncelog.ErrClosed, "closed")
}
