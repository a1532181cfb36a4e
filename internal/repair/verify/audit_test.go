package verify_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// spread is a sender to a topic of several partitions.
type spread struct {
	*sender
	parts []broker.Partition
}

func newSpread(t *testing.T, partitions int32, values settings.Values) *spread {
	s := &spread{sender: &sender{t: t, fs: memfs.New()}}
	s.b = must(open(s.fs, "data", nil))
	t.Cleanup(func() { s.b.Close() })
	topic, _, err := s.b.CreateTopic(t.Context(), broker.NewTopic{Name: "t", Partitions: partitions, Replicas: broker.Default, Settings: values})
	s.parts = broker.PartitionsOf(must(topic, err))
	return s
}

func (s *spread) to(index int) *sender {
	s.p = s.parts[index%len(s.parts)]
	return s.sender
}

// deal sends each ten of the events in [from, to) to the next partition.
func (s *spread) deal(from, to int) {
	for i := from; i < to; i += 10 {
		s.expectStored(s.to(i/10).plain(i, i+10), numbers(i, i+10)...)
	}
}

func numbers(from, to int) (all []int) {
	for i := from; i < to; i++ {
		all = append(all, i)
	}
	return all
}

func TestHomesForgetTheIDsOfLostRecordsAndNoOthers(t *testing.T) {
	for _, partitions := range []int32{6, 12} {
		synctest.Test(t, func(t *testing.T) {
			s := newSpread(t, partitions, hourWindow)
			s.deal(0, 180)
			must(s.b.RotateKey(t.Context()))
			s.deal(180, 360)
			s.checkpoint()
			s.restart("event-0005", "event-0115", "event-0355")
			s.expectStored(s.to(4).plain(0, 360), slices.Concat(numbers(0, 10), numbers(110, 120), numbers(350, 360))...)
			s.restart()
			s.expectStored(s.to(3).plain(0, 360))
		})
	}
}

func TestAnAuditKeepsTheIDsOfRecordsThatWereDeletedLongBeforeTheLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSpread(t, 6, hourWindow)
		s.to(1).plain(0, 60)
		must(partition.Truncate.Call(t.Context(), s.b.Driver(), s.p.Shard, &partition.TruncateRequest{Before: -1}))
		time.Sleep(5 * time.Minute)
		s.to(2).plain(60, 160)
		s.to(2).plain(160, 170)
		s.checkpoint()
		s.restart("event-0165")
		s.expectStored(s.to(0).plain(0, 170), numbers(160, 170)...)
	})
}

func TestANeighboursIDThatWasUsedAgainDoesNotHideALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSpread(t, 6, hourWindow)
		s.to(2).plain(0, 100)
		time.Sleep(50 * time.Minute)
		s.to(2).plain(100, 110)
		time.Sleep(15 * time.Minute)
		s.expectStored(s.to(3).plain(0, 100), numbers(0, 100)...)
		s.checkpoint()
		s.restart("event-0105")
		s.expectStored(s.to(0).plain(0, 110), numbers(100, 110)...)
	})
}

func TestAnAuditFreesTheLostRecordsOfAnOpenTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSpread(t, 6, hourWindow)
		txn := partition.Txn{ProducerID: 1, Number: 1}
		s.to(1).begin(txn, 0, 10)
		s.begin(txn, 10, 20)
		s.begin(txn, 20, 30)
		s.checkpoint()
		s.restart("event-0015")
		s.expectStored(s.to(2).plain(10, 15), numbers(10, 15)...)
		if _, err := s.b.Append(t.Context(), s.p, &partition.AppendRequest{Records: []record.Record{event(7)}}); !errors.Is(err, fault.IDLocked) {
			t.Fatalf("a surviving record of the open transaction gave %v", err)
		}
		s.to(1).end(txn, true)
		s.expectStored(s.to(3).plain(0, 30), numbers(15, 20)...)
	})
}

func TestAnAuditForgetsTheStraysOfLostRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSpread(t, 12, settings.Values{"dedup.window.ms": "1h", "dedup.routing": "murmur2"})
		var lost []int
		for i := range 120 {
			index := int(record.PartitionOf([]byte(event(i).ID), 12))
			if s.to(index).plain(i, i+1); index == 11 && lost == nil {
				lost = []int{i}
			}
		}
		must(s.b.AlterTopic(t.Context(), "t", broker.Alteration{Changes: meta.Changes(settings.Values{"dedup.routing": "any"})}))
		s.deal(120, 240)
		s.checkpoint()
		s.restart(string(event(lost[0]).Value))
		s.expectStored(s.to(0).plain(0, 240), lost...)
	})
}

func TestAnAuditThatIsCutShortStartsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSpread(t, 6, hourWindow)
		s.deal(0, 180)
		s.checkpoint()
		fs := s.fs.Image(memfs.KeepUnsynced, 0)
		s.b.Close()
		flipBit(t, fs, "data", ".log", "event-0075", 0)
		must(verify.Run(fs, "data", verify.Options{Repair: true}))

		var mu sync.Mutex
		var cuts []*memfs.FS
		fs.SetHook(func(step memfs.Step) error {
			mu.Lock()
			defer mu.Unlock()
			if step.Op.Mutates() {
				cuts = append(cuts, fs.Image(memfs.KeepUnsynced, 0))
			}
			return nil
		})
		s.b = must(open(fs, "data", nil))
		time.Sleep(time.Second)
		fs.SetHook(nil)
		mu.Lock()
		defer mu.Unlock()
		if len(cuts) < 5 {
			t.Fatalf("the audit wrote only %d times", len(cuts))
		}
		for _, cut := range cuts {
			s.b.Close()
			s.b = must(open(cut, "data", nil))
			s.expectStored(s.to(5).plain(0, 180), numbers(70, 80)...)
		}
	})
}
