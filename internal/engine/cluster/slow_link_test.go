package cluster_test

import (
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const slowBytesPerSecond = 200 << 10

// largeLine takes 10 s to cross a slow link.
var largeLine = strings.Repeat("x", 10*slowBytesPerSecond)

func roomForLargeLines(c *cluster.Config) { c.LogBytesMax, c.JournalBytesMax = 64<<20, 64<<20 }

func (r *rig) throttle(from shard.NodeID, to ...shard.NodeID) {
	for _, node := range to {
		r.net.Throttle(host(from), host(node), slowBytesPerSecond)
	}
}

func (r *rig) terms() (sum uint64) {
	for _, n := range r.nodes {
		for _, replica := range n.Replicas() {
			sum += replica.Status().Term
		}
	}
	return sum
}

func TestALargeEntryCrossesASlowLinkWithoutAnElection(t *testing.T) {
	for name, slow := range map[string]struct {
		nodes shard.NodeID
		to    nodes
	}{"to one of two followers": {3, nodes{2}}, "to both followers": {3, nodes{2, 3}}, "to three of four followers": {5, nodes{2, 3, 4}}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, slow.nodes, roomForLargeLines, func(r *rig) {
				// Shard 12's answers from node 1, and shard 11's heartbeats, wait behind shard 10's entry.
				r.place(10, r.ids())
				r.place(11, r.ids())
				r.place(12, nodes{2, 1})
				for id := range r.plans {
					r.add(1, id, "first")
					r.wantEverywhere(id, "first")
				}
				r.throttle(1, slow.to...)
				terms, sent := r.terms(), r.net.Bytes()

				failed := make(chan error, 3)
				add := func(via shard.NodeID, id shard.ID, line string) {
					_, err := r.try(via, id, line)
					failed <- err
				}
				go add(1, 10, largeLine)
				time.Sleep(500 * time.Millisecond)
				go add(1, 11, "second")
				go add(2, 12, "second")
				took := r.eventually("the entry arrived", func() bool {
					for _, node := range slow.to {
						if !r.nodes[node].Alive(1) || !r.nodes[1].Alive(node) {
							t.Fatalf("nodes 1 and %d took each other for down", node)
						}
					}
					return len(r.local(2, 10)) == 2
				})
				for range cap(failed) {
					must(t, <-failed)
				}
				r.wantEverywhere(10, "first", largeLine)
				r.wantEverywhere(11, "first", "second")
				r.wantEverywhere(12, "first", "second")
				if took < 9*time.Second {
					t.Errorf("the link is not slow: the entry took %v", took)
				}
				if r.terms() != terms {
					t.Errorf("there was an election\n%s", r.describe())
				}
				if copies := (r.net.Bytes() - sent) / int64(len(largeLine)); copies != int64(slow.nodes-1) {
					t.Errorf("the entry was sent %d times to %d followers", copies, slow.nodes-1)
				}
			})
		})
	}
}

func TestALeaderThatIsCutOffInTheMiddleOfAnEntryIsReplaced(t *testing.T) {
	simulate(t, 3, roomForLargeLines, func(r *rig) {
		r.place(10, nodes{1, 2, 3})
		r.add(1, 10, "first")
		r.wantEverywhere(10, "first")
		r.throttle(1, 2, 3)
		go func() { _, _ = r.try(1, 10, largeLine) }() // It never commits.
		time.Sleep(3 * time.Second)
		r.isolate(1)
		took := r.eventually("another node led, and the old leader did not", func() bool {
			return r.nodes[2].Group(10).Leader > 1 && !r.nodes[1].Replica(10).Status().Leading
		})
		if took > 4*time.Second {
			t.Errorf("the change of leader took %v", took)
		}
		r.add(2, 10, "second")
	})
}

func TestALargeEntryCommitsAfterItsConnectionBreaks(t *testing.T) {
	simulate(t, 3, roomForLargeLines, func(r *rig) {
		r.place(10, nodes{1, 2, 3})
		r.add(1, 10, "first")
		r.wantEverywhere(10, "first")
		r.kill(3, memfs.KeepUnsynced)
		r.throttle(1, 2)
		go func() { _, _ = r.try(1, 10, largeLine) }() // Its outcome may be unknown.
		time.Sleep(3 * time.Second)
		sent := r.net.Bytes()
		r.net.Reset(host(1), false)
		r.eventually("the entry arrived", func() bool { return len(r.local(2, 10)) == 2 })
		began := time.Now()
		r.add(1, 10, "second")
		if took := time.Since(began); took > time.Second {
			t.Errorf("the next write took %v, behind %d copies of the entry", took, (r.net.Bytes()-sent)/int64(len(largeLine)))
		}
	})
}

func TestAFollowerThatReturnsOnASlowLinkIsSentEachEntryOnce(t *testing.T) {
	simulate(t, 3, roomForLargeLines, func(r *rig) {
		shards := []shard.ID{10, 11, 12, 13, 14}
		for _, id := range shards {
			r.place(id, nodes{1, 2, 3})
			r.add(1, id, "first")
			r.wantEverywhere(id, "first")
		}
		r.kill(3, memfs.KeepUnsynced)
		for _, id := range shards {
			r.add(1, id, largeLine)
		}
		r.throttle(1, 3)
		sent := r.net.Bytes()
		r.start(3)
		time.Sleep(2 * time.Minute) // One shard's heartbeats are answered while its entry waits behind another's.
		for _, id := range shards {
			r.wantEverywhere(id, "first", largeLine)
		}
		if copies := (r.net.Bytes() - sent) / int64(len(largeLine)); copies != int64(len(shards)) {
			t.Errorf("%d entries took %d copies", len(shards), copies)
		}
	})
}
