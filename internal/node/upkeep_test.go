package node

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestUpkeepAllocatesNothingForAnIdlePartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(_ any, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx := t.Context()
		n, err := Open(Config{Dir: "/data", FS: memfs.New()})
		must(n, err)
		defer n.Close()

		var topics byte
		addTopics := func(partitions int32) {
			for _, values := range []settings.Values{
				nil, {"retention.ms": "1000"}, {"retention.cursors": "wait"}, {"cleanup.policy": "compact", "segment.ms": "1000"},
			} {
				topics++
				name := string('a' + rune(topics))
				v, err := Change(ctx, n, meta.CreateTopic, &meta.CreateTopicRequest{
					Name: name, ID: meta.UUID{topics}, Growth: meta.Growth{Partitions: partitions, Limit: 1000}, Replicas: 1, Settings: values,
				}, false)
				must(v, err)
				for _, id := range v.Topics.Get(name).Partitions[partitions/2:] { // The others stay empty.
					must(partition.Append.Call(ctx, n.router, id, &partition.AppendRequest{Records: []record.Record{{Key: []byte("k"), Value: []byte("v")}}}))
				}
			}
			time.Sleep(10 * time.Second) // Retention and compaction do what there is to do.
			synctest.Wait()
		}
		watcher := new(cleaner.Watcher)
		passes := map[string]func(){
			"retention":    func() { must(nil, n.maintain(ctx)) },
			"compaction":   func() { must(nil, n.compact(ctx, 0, watcher)) },
			"ID expiry":    func() { must(nil, n.expireIDs(ctx)) },
			"transactions": func() { n.openTxnsOfLed() },
			"reconciling": func() {
				if !n.replicasMatch(n.View()) {
					t.Error("idle replicas need reconciling")
				}
			},
		}

		addTopics(2)
		few := map[string]float64{}
		for name, pass := range passes {
			few[name] = testing.AllocsPerRun(10, pass)
		}
		addTopics(40)
		for name, pass := range passes {
			if many := testing.AllocsPerRun(10, pass); many > few[name] {
				t.Errorf("%s allocates %v times for 8 idle partitions, and %v times for 168", name, few[name], many)
			}
		}
		if allocs := testing.AllocsPerRun(10, func() { n.driver.Replicas() }); allocs > 0 {
			t.Error("each pass copies the list of replicas")
		}

		for p := range n.eachPartition {
			s, ends := p.Machine.Config().Settings, p.Machine.Ends()
			if expired := s.RetentionMs == 1000; expired && ends.Start != ends.High || !expired && ends.Start != 0 {
				t.Errorf("%s, with retention.ms=%d, has offsets %d to %d", p.Partition, s.RetentionMs, ends.Start, ends.High)
			}
			if clean := n.compaction(p).Clean; s.Compact && clean != ends.High {
				t.Errorf("%s is compacted up to offset %d of %d", p.Partition, clean, ends.High)
			}
		}
	})
}
