//go:build linux

package mirror_test

import (
	"testing"
	"time"

	"github.com/oncelog/oncelog"
)

// wantStopped waits until orders has stopped for a cause. Its copy must be kept, and open only by force.
func (p *pair) wantStopped(cause string, kept []string) {
	p.t.Helper()
	p.awaitState("orders", "stopped", cause)
	p.from.create("other", oncelog.TopicOptions{})
	p.from.fill("other", 0, "goes on", 3)
	p.awaitCopy("other")
	_, err := p.Promote(p.ctx, name, oncelog.PromoteOptions{})
	wantError(p.t, err, cause)
	p.promote(oncelog.PromoteOptions{Topics: "orders", Force: true})
	want(p.t, "the copy", must(p.to.records("orders")), kept)
	p.to.fill("orders", 0, "local", 1)
}

func TestASourceThatWasSetBackStopsTheCopy(t *testing.T) {
	for cause, written := range map[string]int{"truncated: its partition 0 ends at offset 12": 2, "truncated and written to again": 20} {
		t.Run(cause, func(t *testing.T) {
			p := newPair(t).copying()
			earlier := p.from.snapshot()
			p.from.fill("orders", 0, "lost", 10)
			p.awaitCopy("orders")
			kept := must(p.to.records("orders"))

			// The earlier copy is written to at another address, so the mirror never sees it short.
			aside := newSite(t, func(s *site) { s.dir = earlier })
			aside.fill("orders", 0, "in its place", written)
			aside.stop()
			p.from.stop()
			p.from.dir = earlier
			p.from.start()
			_, err := p.Promote(p.ctx, name, oncelog.PromoteOptions{}) // It may come before the copy has noticed.
			wantError(t, err, cause)
			p.wantStopped(cause, kept)
		})
	}
}

func TestASourceThatDeletedUncopiedRecordsStopsTheCopy(t *testing.T) {
	p := newPair(t).copying()
	kept := must(p.to.records("orders"))
	p.pause(true)
	p.from.fill("orders", 0, "missed", 10)
	check(p.from.topic("orders").Partition(0).TruncateBefore(p.ctx, 11))
	p.pause(false)
	p.wantStopped("deleted records that were not yet copied: its partition 0 starts at offset 11", kept)
}

func TestDeletingOnlyWhatWasCopiedStopsNothing(t *testing.T) {
	p := newPair(t).copying()
	p.pause(true)
	p.from.fill("orders", 0, "later", 10)
	check(p.from.topic("orders").Partition(0).TruncateBefore(p.ctx, 10))
	p.pause(false)
	p.awaitCopy("orders")
}

func TestAStreamsApplicationMayPurgeWhatItHasProcessed(t *testing.T) {
	p := newPair(t)
	const topic = "app-words-repartition"
	log := p.from.create(topic, oncelog.TopicOptions{}).Partition(0)
	p.from.fill(topic, 0, "first", 10)
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy(topic)
	p.pause(true)
	p.from.fill(topic, 0, "later", 10)
	check(log.TruncateBefore(p.ctx, 15))
	p.pause(false)
	p.awaitCopy(topic)
}

func TestATopicMadeAnewStopsTheCopy(t *testing.T) {
	p := newPair(t).copying()
	kept := must(p.to.records("orders"))
	check(p.from.Store().DeleteTopic(p.ctx, "orders"))
	p.awaitState("orders", "stopped", "has deleted the topic")
	p.from.create("orders", oncelog.TopicOptions{Partitions: 2})
	p.from.fill("orders", 0, "namesake", 30)
	p.from.commit("billing", "orders", 5)
	p.wantStopped("made it anew", kept)
	want(t, "the namesake's position", p.to.position("billing"), -1)
}

func TestAnotherClusterAtTheAddressIsNotCopied(t *testing.T) {
	p := newPair(t).copying()
	kept, dir := must(p.to.records("orders")), p.from.dir
	p.from.stop()
	p.from.dir = t.TempDir()
	p.from.start()
	p.from.create("orders", oncelog.TopicOptions{})
	p.from.fill("orders", 0, "a stranger's", 30)
	p.awaitState("orders", "retrying", "now leads to cluster")
	want(t, "the copy", must(p.to.records("orders")), kept)

	p.from.stop()
	p.from.dir = dir
	p.from.start()
	p.from.fill("orders", 0, "back", 3)
	p.awaitCopy("orders")
}

func TestALocalTopicIsNeverOverwritten(t *testing.T) {
	p := newPair(t)
	for prefix, s := range map[string]*site{"theirs": p.from, "ours": p.to} {
		s.create("orders", oncelog.TopicOptions{})
		s.fill("orders", 0, prefix, 5)
	}
	p.from.commit("billing", "orders", 3)
	ours := must(p.to.records("orders"))
	p.mirror(oncelog.MirrorOptions{})
	p.awaitState("orders", "conflict", "never overwritten")
	want(t, "the local topic", must(p.to.records("orders")), ours)
	want(t, "the position", p.to.position("billing"), -1)

	check(p.to.Store().DeleteTopic(p.ctx, "orders"))
	p.awaitCopy("orders")
}

func TestANewMirrorGoesOnWithADeletedOnesTopics(t *testing.T) {
	p := newPair(t).copying()
	check(p.Delete(p.ctx, name))
	p.from.fill("orders", 0, "later", 5)
	p.awaitState("orders", "stopped", "was deleted")
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy("orders")
}

func TestASourceThatDroppedAnUncopiedTombstoneStopsTheCopy(t *testing.T) {
	p := newPair(t)
	topic := p.from.create("orders", oncelog.TopicOptions{Compact: true, Settings: map[string]string{"delete.retention.ms": "1"}})
	p.from.fill("orders", 0, "first", 10)
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy("orders")
	kept := must(p.to.records("orders"))
	p.pause(true)
	must(topic.Append(p.ctx, oncelog.Record{Key: []byte("key3")}))
	must(topic.Append(p.ctx, oncelog.Record{Key: []byte("later"), Value: []byte("value")}))
	eventually(t, func() error {
		must(topic.Clean(p.ctx))
		return same("records", len(must(p.from.records("orders"))), 10)
	})
	time.Sleep(300 * time.Millisecond)
	p.pause(false)
	p.wantStopped("may have deleted tombstones", kept)
}

func TestAFullCopyShowsWhyAndGoesOnWithRoom(t *testing.T) {
	p := newPair(t).copying()
	p.to.stop()
	p.to.cfg.MaxDiskBytes = 4 << 20
	p.to.start()
	for range 10 {
		must(p.from.topic("orders").Append(p.ctx, oncelog.Record{Value: make([]byte, 600<<10)}))
	}
	p.awaitState("orders", "retrying", "cannot store the copy")
	p.to.stop()
	p.to.cfg.MaxDiskBytes = 0
	p.to.start()
	p.awaitCopy("orders")
}
