package verify_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// sender writes events to the one partition of a store.
type sender struct {
	t  *testing.T
	fs *memfs.FS
	b  *brokertest.Broker
	p  broker.Partition
}

func newSender(t *testing.T, values settings.Values) *sender {
	s := &sender{t: t, fs: memfs.New()}
	s.b = must(open(s.fs, "data", nil))
	t.Cleanup(func() { s.b.Close() })
	topic, _, err := s.b.CreateTopic(t.Context(), broker.NewTopic{Name: "t", Partitions: 1, Replicas: broker.Default, Settings: values})
	s.p = must(broker.PartitionOf(must(topic, err), 0))
	return s
}

var hourWindow = settings.Values{"dedup.window.ms": "1h"}

// send appends the events in [from, to), and returns the numbers of those that were stored.
func (s *sender) send(req partition.AppendRequest, from, to int) (stored []int) {
	for i := from; i < to; i++ {
		req.Records = append(req.Records, event(i))
	}
	for i, result := range must(s.b.Append(s.t.Context(), s.p, &req)) {
		if !result.Duplicate {
			stored = append(stored, from+i)
		}
	}
	time.Sleep(2 * time.Millisecond) // Commit times are in milliseconds.
	return stored
}

func (s *sender) plain(from, to int) []int { return s.send(partition.AppendRequest{}, from, to) }

func (s *sender) begin(txn partition.Txn, from, to int) {
	must(partition.BeginTxn.Call(s.t.Context(), s.b.Driver(), s.p.Shard, &txn))
	s.send(partition.AppendRequest{Txn: &txn}, from, to)
}

func (s *sender) end(txn partition.Txn, commit bool) {
	must(partition.EndTxn.Call(s.t.Context(), s.b.Driver(), s.p.Shard, &partition.Marker{Txn: txn, Commit: commit}))
}

func (s *sender) checkpoint() {
	check(s.b.Backup(s.t.Context(), nil, func(backup.Chunk) error { return nil }))
}

// restart kills the node and starts it again, after damage to the first copy of each text and a repair.
func (s *sender) restart(damaged ...string) {
	s.fs = s.fs.Image(memfs.KeepUnsynced, 0)
	s.b.Close()
	for _, text := range damaged {
		flipBit(s.t, s.fs, "data", ".log", text, 0)
	}
	must(verify.Run(s.fs, "data", verify.Options{Repair: true}))
	s.b = must(open(s.fs, "data", nil))
}

func (s *sender) expectStored(got []int, want ...int) {
	s.t.Helper()
	if !slices.Equal(got, want) {
		s.t.Fatalf("events %v were stored, want %v", got, want)
	}
}

func TestLostRecordsAndNoOthersAreStoredAgain(t *testing.T) {
	for _, first := range []int{0, 300, 590} {
		t.Run(fmt.Sprint(first), func(t *testing.T) {
			s := &sender{t: t, fs: killedStore(t)}
			flipBit(t, s.fs, "data", ".log", fmt.Sprintf("event-%04d", first+5), 0)
			must(verify.Run(s.fs, "data", verify.Options{Repair: true}))
			s.b = must(open(s.fs, "data", nil))
			defer func() { s.b.Close() }()
			s.p = must(s.b.Partition(t.Context(), "t", 0))
			s.restart()
			var lost []int
			for i := range 10 {
				lost = append(lost, first+i)
			}
			s.expectStored(s.plain(0, all), lost...)
			s.restart()
			s.expectStored(s.plain(0, all))
		})
	}
}

func TestARepairKeepsTheIDsOfDeletedRecordsAndTheVerdictsInTheJournal(t *testing.T) {
	s := newSender(t, hourWindow)
	for i := 0; i < 10; i += 2 {
		s.plain(i, i+2)
	}
	must(partition.Truncate.Call(t.Context(), s.b.Driver(), s.p.Shard, &partition.TruncateRequest{Before: 4}))
	s.checkpoint()
	s.expectStored(s.plain(6, 11), 10)
	s.restart("event-0006")
	reply := must(partition.Read.Call(t.Context(), s.b.Driver(), s.p.Shard, &partition.ReadRequest{From: 10, To: -1}))
	if len(reply.Records) != 1 || reply.Records[0].ID != "id-10" {
		t.Fatalf("from offset 10 there are %d records", len(reply.Records))
	}
	s.expectStored(s.plain(0, 11), 6, 7)
}

func TestATransactionsLostRecordsAreStoredAgain(t *testing.T) {
	s := newSender(t, hourWindow)
	aborted, committed, open := partition.Txn{ProducerID: 1, Number: 1}, partition.Txn{ProducerID: 2, Number: 1}, partition.Txn{ProducerID: 3, Number: 1}
	s.begin(aborted, 0, 1)
	s.end(aborted, false)
	s.begin(committed, 0, 2)
	s.plain(2, 3)
	s.begin(committed, 3, 4)
	s.plain(4, 5)
	s.end(committed, true)
	s.plain(5, 6)
	s.begin(open, 6, 7)
	s.begin(open, 7, 8)
	s.checkpoint()
	s.restart("event-0001", "event-0006")
	s.expectStored(s.plain(0, 7), 0, 1, 6)
	if _, err := s.b.Append(t.Context(), s.p, &partition.AppendRequest{Records: []record.Record{event(7)}}); !errors.Is(err, fault.IDLocked) {
		t.Fatalf("a surviving record of the open transaction gave %v", err)
	}
}

func TestARetryOfALostAppendIsStored(t *testing.T) {
	s := newSender(t, nil)
	record := func(text string) []record.Record { return []record.Record{{Value: []byte(text)}} }
	kafka := func(sequence int32) int64 {
		done := make(chan int64, 1)
		data := batch.Build(nil, record(fmt.Sprint("kafka-", sequence)), batch.Options{Now: time.Now(), Producer: &batch.Producer{ID: 7, Sequence: sequence}})
		s.b.LocalPartitions()[0].Machine.Produce(t.Context(), data, shard.CompletionFunc(func(reply any, err error) {
			done <- must(reply, err).(*partition.AppendReply).Base
		}))
		s.b.Driver().Dispatch()
		return <-done
	}
	native := func(sequence int64) int64 {
		req := &partition.AppendRequest{Records: record(fmt.Sprint("native-", sequence)), Session: partition.Session{ID: 7, Sequence: sequence}}
		return must(s.b.Append(t.Context(), s.p, req))[0].Offset
	}
	expect := func(want ...int64) {
		t.Helper()
		if got := []int64{kafka(0), kafka(1), native(1), native(2)}; !slices.Equal(got, want) {
			t.Fatalf("the offsets are %v, want %v", got, want)
		}
	}
	expect(0, 1, 2, 3)
	s.checkpoint()
	s.restart("kafka-0", "native-1")
	expect(4, 1, 5, 3)
	s.restart()
	expect(4, 1, 5, 3)
	if next := []int64{kafka(2), native(3)}; !slices.Equal(next, []int64{6, 7}) {
		t.Fatalf("the next appends went to %v", next)
	}
}

func TestAWriterMayExpectTheEndThatARepairLeft(t *testing.T) {
	s := newSender(t, hourWindow)
	s.plain(0, 2)
	last := partition.AppendRequest{HasExpect: true, Expect: 2}
	s.send(last, 2, 4)
	s.checkpoint()
	s.restart("event-0003")
	s.expectStored(s.send(last, 2, 4), 2, 3)
}
