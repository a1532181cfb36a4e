package partition

import (
	"bytes"
	"errors"
	"flag"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

var update = flag.Bool("update", false, "write the fixtures of the current format")

// bare is a partition with no driver: the test hands it entries.
type bare struct {
	*Partition
	t     testing.TB
	entry shard.Entry
}

func newBare(t testing.TB) *bare {
	now := storyStart.UnixNano()
	b := &bare{t: t, entry: shard.Entry{Rules: shard.RulesNewest, Term: 1, Clock: shard.Time(now), Wall: now}}
	b.restore(memfs.New(), "data/"+testSpec.Dir, nil)
	return b
}

// restore replaces the machine with one loaded from a checkpoint.
func (b *bare) restore(fs vfs.FS, dir string, state []byte) {
	b.t.Helper()
	opts := &Options{Segments: segment.NewPool(segment.PoolOptions{MarkInterval: 200}), IDs: idstore.NewPool(4096), Now: func() time.Time { return storyStart }}
	m := must(Factory(opts)(shard.Env{Spec: testSpec, FS: fs, Dir: dir, Log: slog.New(slog.DiscardHandler)}))
	b.t.Cleanup(func() { _ = m.Close(); opts.Segments.Close() })
	if err := m.Restore(state); err != nil {
		b.t.Fatal(err)
	}
	b.Partition = m.(*Partition)
}

func (b *bare) configured(values settings.Values) *bare {
	b.do(Configure, &Config{Version: 1, Settings: must(settings.ParseTopic(values)), Partitions: 1, Keys: testKeys})
	return b
}

func (b *bare) do(op shard.Op, req any) any {
	b.t.Helper()
	b.entry.Index++
	b.entry.Op, b.entry.Data = op.Code(), must(shard.Marshal(req))
	reply, err := b.Apply(&b.entry)
	if err = errors.Join(err, b.Flush()); err != nil {
		b.t.Fatal(err)
	}
	return reply
}

// command returns the entry that a Kafka batch becomes.
func (b *bare) command(from batch.Producer, records ...record.Record) *appendCommand {
	b.t.Helper()
	data := batch.Build(nil, records, batch.Options{ID: batch.IDSource{Header: "id"}, Now: time.UnixMilli(1e12), Producer: &from})
	cmd := new(appendCommand)
	if err := b.prepareBatch(b.Config(), data, cmd, getScratch()); err != nil {
		b.t.Fatal(err)
	}
	return cmd
}

func TestEpochsEndWhereTheNextOnesRecordsBegin(t *testing.T) {
	b := newBare(t).configured(nil)
	for _, b.entry.Term = range []uint64{2, 2, 5} {
		b.do(appendEntry, b.command(batch.NoProducer, values("v")...))
	}
	b.Lead(7, true)
	for asked, want := range map[int32][2]int64{1: {1, 0}, 2: {2, 2}, 4: {2, 2}, 5: {5, 3}, 6: {5, 3}, 7: {7, 3}, 8: {-1, -1}, -1: {-1, -1}} {
		if epoch, end := b.EpochEnd(asked); [2]int64{int64(epoch), end} != want {
			t.Errorf("epoch %d ends at %d, %d; want %v", asked, epoch, end, want)
		}
	}
	for range 2 * epochsMax {
		b.entry.Term++
		b.do(appendEntry, b.command(batch.NoProducer, values("v")...))
	}
	if n := len(b.state.Epochs); n != epochsMax {
		t.Errorf("%d epochs are remembered", n)
	}
}

func TestTransactionsAreBoundedAndTheFirstRulesForgetProducers(t *testing.T) {
	b := newBare(t).configured(nil)
	b.entry.Rules = shard.Rules1
	for id := range int64(OpenTxnsMax) {
		b.do(BeginTxn, &Txn{ProducerID: id, Number: 1})
	}
	if err, _ := b.do(BeginTxn, &Txn{ProducerID: OpenTxnsMax, Number: 1}).(error); !errors.Is(err, fault.LimitReached) {
		t.Fatalf("one transaction too many gave %v", err)
	}
	for id := range int64(producersMaxRules1) {
		b.do(EndTxn, &Marker{Txn: Txn{ProducerID: OpenTxnsMax + id, Number: 1}})
	}
	b.do(tickEntry, &tickCommand{})
	if b.producers.len() != producersMaxRules1 || b.producers.get(0) == nil || b.producers.get(OpenTxnsMax) != nil {
		t.Fatalf("%d producers are left, and they should be the newest and those in a transaction", b.producers.len())
	}
}

func TestAtTheLimitANewProducerOrSessionWaitsAndNoneIsForgotten(t *testing.T) {
	b := newBare(t).configured(nil)
	b.entry.Rules = shard.Rules2
	kafka := func(id int64) any { return b.do(appendEntry, b.command(batch.Producer{ID: id}, values("v")...)) }
	native := func(id int64) any {
		cmd := b.command(batch.NoProducer, values("v")...)
		cmd.flags, cmd.session = flagNative, Session{ID: uint64(id), Sequence: 1}
		return b.do(appendEntry, cmd)
	}
	for base, send := range []func(int64) any{kafka, native} {
		if got := send(1).(*AppendReply).Base; got != int64(base) {
			t.Fatalf("the first append went to offset %d", got)
		}
	}
	for id := 2; id <= max(ProducersMax, SessionsMax); id++ {
		b.useProducer(int64(id), 0, b.entry.Clock)
		b.sessions.use(uint64(id), b.entry.Clock, session{})
	}
	const newcomer = 1 << 40
	for base, send := range []func(int64) any{kafka, native} {
		if err, _ := send(newcomer).(error); !fault.Retriable(err) {
			t.Errorf("one too many gave %v", err)
		}
		if got := send(1).(*AppendReply).Base; got != int64(base) {
			t.Errorf("a retry of offset %d went to offset %d", base, got)
		}
	}
	if err, _ := b.do(BeginTxn, &Txn{ProducerID: newcomer, Number: 1}).(error); !fault.Retriable(err) {
		t.Errorf("a new producer's transaction gave %v", err)
	}
	b.entry.Clock = b.entry.Clock.Add(DefaultProducerExpiry + time.Second)
	for _, send := range []func(int64) any{kafka, native} {
		if err, refused := send(newcomer).(error); refused {
			t.Errorf("once the others have expired: %v", err)
		}
	}
}

func TestAnAppendThatNewSettingsOvertakeTreatsTombstonesByItsRules(t *testing.T) {
	for rules, want := range map[uint16]int{shard.Rules1: 0, shard.Rules2: 1} {
		b := newBare(t).configured(nil)
		b.entry.Rules = rules
		cmd := b.command(batch.NoProducer, record.Record{ID: "x"}, record.Record{ID: "x"})
		b.do(Configure, &Config{Version: 2, Settings: must(settings.ParseTopic(settings.Values{"dedup.window.ms": "1h"})), Partitions: 1, Keys: testKeys})
		if got := b.do(appendEntry, cmd).(*AppendReply).Duplicates; len(got) != want {
			t.Errorf("by version %d of the rules the duplicates are %v", rules, got)
		}
	}
}

func TestAnAppendAllocatesOnlyItsReply(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector empties pools")
	}
	b := newBare(t).configured(nil)
	data := b.command(batch.NoProducer, values(slices.Repeat([]string{"v"}, 100)...)...).batches
	b.entry.Op = appendEntry.Code()
	allocations := testing.AllocsPerRun(1000, func() {
		s := getScratch()
		defer s.release()
		var cmd appendCommand
		err := b.prepareBatch(b.Config(), data, &cmd, s)
		b.entry.Data = cmd.AppendCompact(b.entry.Data[:0])
		if _, applyErr := b.Apply(&b.entry); err != nil || applyErr != nil || b.Flush() != nil {
			t.Fatal(err, applyErr)
		}
	})
	if allocations > 1 {
		t.Fatalf("an append allocates %v times", allocations)
	}
}

// fixture compares data with a file that an earlier build wrote, and returns the file.
func fixture(t *testing.T, name string, data []byte) []byte {
	t.Helper()
	if *update {
		if err := os.WriteFile("testdata/"+name, data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return must(os.ReadFile("testdata/" + name))
}

func TestVersion1EntriesAndStateAreStillRead(t *testing.T) {
	b := newBare(t).configured(settings.Values{"dedup.window.ms": "1h"})
	b.entry.Rules = shard.Rules1
	b.do(BeginTxn, &Txn{ProducerID: 4, Epoch: 2, Number: 9})
	cmd := b.command(batch.Producer{ID: 4, Epoch: 2, Sequence: 6, Transactional: true},
		record.Record{Value: []byte("a")}, record.Record{ID: "x", Value: []byte("b")})
	var stored appendCommand
	if err := stored.DecodeCompact(fixture(t, "append-v1.bin", cmd.AppendCompact(nil))); err != nil {
		t.Fatal(err)
	}
	b.do(appendEntry, &stored)
	b.do(AcquireWriter, &WriterRequest{Token: 3, Owner: "w", Lease: time.Minute})

	want := b.capture()
	data := fixture(t, "state-v1.bin", must(want.encode()))
	got := must(decodeSaved(data))
	got.State.Config.Settings = want.State.Config.Settings // Their defaults may change.
	if !reflect.DeepEqual(got, want) || len(got.Txns[0].Locks) != 1 || got.State.Ends.High != 2 {
		t.Fatalf("got\n%+v, want\n%+v", got, want)
	}
	data[0]++
	if err := b.Restore(data); !errors.Is(err, fault.NewerFormat) {
		t.Fatalf("a newer version gave %v", err)
	}
}

func wireSamples() []shard.Compact {
	records := []record.Record{
		{Partition: 3, Offset: 1 << 40, Time: time.Unix(-5, 7), Key: []byte{}, ID: "id", Headers: []record.Header{{Key: "h"}}},
		{Value: []byte(strings.Repeat("v", 200))},
	}
	return []shard.Compact{
		&AppendRequest{Records: records, HasExpect: true, Expect: 4, Writer: 1 << 63, Session: Session{1<<64 - 1, 2}, Txn: &Txn{1, 2, 3}},
		&AppendReply{Base: 9, Count: 7, Duplicates: []int32{0, 5}, AppendTime: -1, Start: 2},
		&ReadReply{Records: records, Next: 6, Ends: Ends{1, 2, 3, 4, 5}},
		&appendCommand{flags: flagNative, count: 2, writer: 8, ids: idList{indexes: []byte{}}, batches: batch.Build(nil, records, batch.Options{})},
		copyOf(7, 12, 9),
	}
}

func blank(like shard.Compact) shard.Compact {
	return reflect.New(reflect.TypeOf(like).Elem()).Interface().(shard.Compact)
}

func TestMessagesSurviveTheWire(t *testing.T) {
	for _, sent := range wireSamples()[:3] {
		data, got := sent.AppendCompact(nil), blank(sent)
		if err := got.DecodeCompact(data); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("sent %+v and got %+v, %v", sent, got, err)
		}
		for n := range data {
			if got.DecodeCompact(data[:n]) == nil {
				t.Errorf("%d of the %d bytes of a %T were accepted", n, len(data), sent)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, sample := range wireSamples() {
		f.Add(sample.AppendCompact(nil))
	}
	f.Add(must(os.ReadFile("testdata/state-v1.bin")))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = decodeSaved(data)
		for _, sample := range wireSamples() {
			first, second := blank(sample), blank(sample)
			if first.DecodeCompact(data) != nil {
				continue
			}
			again := first.AppendCompact(nil)
			if err := second.DecodeCompact(again); err != nil || !bytes.Equal(second.AppendCompact(nil), again) {
				t.Fatalf("a %T changed when it was encoded again: %v", first, err)
			}
		}
	})
}
