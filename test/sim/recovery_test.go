package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

type nodeIDs = []shard.NodeID

// votersOnly is a seed with which no node is read-only.
const votersOnly = 1

func (w *world) these(ids ...shard.NodeID) (nodes []*node) {
	for _, id := range ids {
		nodes = append(nodes, w.nodes[id-1])
	}
	return nodes
}

func (w *world) on(id shard.NodeID) *process { return w.nodes[id-1].process.Load() }

func (w *world) kill(ids ...shard.NodeID) { w.crash(memfs.DropUnsynced, w.these(ids...)...) }

func (w *world) boot(ids ...shard.NodeID) {
	w.t.Helper()
	for _, n := range w.these(ids...) {
		w.mustStart(n)
	}
}

// grow joins nodes, and waits for balancing to end.
func (w *world) grow(ids ...shard.NodeID) {
	w.eventually(w.settled)
	w.boot(ids...)
	for range 3 {
		time.Sleep(2 * time.Second)
		w.eventually(w.settled)
	}
}

func (n *node) directory() brokertest.Config { return brokertest.Config{FS: n.fs, Dir: dataDir} }

// declareLost runs `cluster recover` on stopped nodes.
func (w *world) declareLost(lost nodeIDs, on ...shard.NodeID) (last *cluster.Inventory) {
	w.t.Helper()
	for _, n := range w.these(on...) {
		var err error
		last, err = membership.Recover(n.directory(), cluster.Loss{Lost: lost}, false)
		w.check(err)
	}
	return last
}

// recoverOn does what the manual says, up to the removal of the lost nodes.
func (w *world) recoverOn(lost nodeIDs, survivors ...shard.NodeID) {
	w.t.Helper()
	w.crash(memfs.DropUnsynced, w.nodes[:]...)
	w.declareLost(lost, survivors...)
	w.boot(survivors...)
	w.eventually(w.settled)
}

func (w *world) topicOn(name string, to ...shard.NodeID) broker.Partition {
	part := w.createTopic(name, 1, settings.Values{"segment.bytes": "2000"})[0]
	w.moveTo(part.Shard, to...)
	return part
}

func (w *world) moveTo(id shard.ID, to ...shard.NodeID) {
	w.t.Helper()
	w.eventually(func() error { return w.on(to[0]).Move(ctx, meta.Move{Shard: id, To: to}) })
	w.eventually(func() error {
		if p := w.on(to[0]).View().Shards.Get(id); p.Target != nil || !slices.Equal(p.Replicas, to) {
			return fmt.Errorf("%s is on %v", p, p.Replicas)
		}
		return nil
	})
	time.Sleep(3 * time.Second)
}

func (w *world) tryAppend(via *process, part broker.Partition, value string) error {
	brief, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, err := via.Append(brief, part, &partition.AppendRequest{Records: []record.Record{{Value: []byte(value)}}})
	return err
}

func (w *world) appendSome(part broker.Partition, count int) {
	w.t.Helper()
	time.Sleep(3 * time.Second) // for any election
	for i := range count {
		w.check(w.tryAppend(w.running()[0], part, fmt.Sprintf("value %0100d", i)))
	}
	time.Sleep(time.Second)
}

func (w *world) wantRecords(part broker.Partition, want int) {
	w.t.Helper()
	if got := len(w.agreed(part, false).records); got != want {
		w.t.Errorf("%s has %d records, want %d", part, got, want)
	}
}

func (w *world) wantWaiting(id shard.NodeID, why string) {
	w.t.Helper()
	time.Sleep(15 * time.Second)
	p := w.on(id)
	if err := p.member.Ready(); err == nil || !strings.Contains(err.Error(), why) {
		w.t.Fatalf("node %d says %v, want %q", id, err, why)
	}
	if leading := p.member.Driver().Stats().Leading; leading > 0 {
		w.t.Fatalf("node %d leads %d shards while it waits", id, leading)
	}
}

// unevenCopies leaves node 1 with 10 records of a partition and node 2 with 30, and stops all five nodes.
func (w *world) unevenCopies() broker.Partition {
	w.grow(4, 5)
	part := w.topicOn("t", 2, 1, 3, 4, 5)
	w.appendSome(part, 10)
	w.kill(1)
	w.appendSome(part, 20)
	w.kill(2, 3, 4, 5)
	return part
}

func TestRecoveryKeepsTheNewestCopy(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		part := w.unevenCopies()
		w.recoverOn(nodeIDs{3, 4, 5}, 1, 2)
		w.wantRecords(part, 30)
	})
}

func TestRecoveryPassesOverADamagedCopy(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		part := w.unevenCopies()
		w.declareLost(nodeIDs{3, 4, 5}, 2) // It checkpoints, so that a replay cannot mend the file.
		_, err := membership.CancelRecovery(w.nodes[1].directory())
		w.check(err)
		const path = dataDir + "/topics/t-0/00000000000000000000.log"
		data, err := vfs.ReadFile(w.nodes[1].fs, path)
		w.check(err)
		data[100] ^= 1
		w.check(vfs.WriteFileAtomic(w.nodes[1].fs, path, data))
		w.recoverOn(nodeIDs{3, 4, 5}, 1, 2)
		w.wantRecords(part, 10)
	})
}

func TestRecoveryWaitsOutTheOperatorsSlips(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		part, lost := w.unevenCopies(), nodeIDs{3, 4, 5}
		w.declareLost(lost, 1)
		w.boot(1)
		w.wantWaiting(1, "node 2 does not answer")
		w.boot(2)
		w.wantWaiting(1, "has not been run on node 2")

		w.kill(2)
		w.declareLost(nodeIDs{3, 4}, 2)
		w.boot(2)
		w.wantWaiting(1, "node 2 was told that nodes [3 4] are lost")
		w.wantWaiting(2, "node 1 was told that nodes [3 4 5] are lost")

		w.kill(2)
		w.declareLost(lost, 2, 2)
		w.boot(2)
		w.wantRecords(part, 30)
		w.appendSome(part, 1)

		w.kill(2)
		if again := w.declareLost(lost, 2); again != nil {
			w.t.Errorf("a recovery that had taken effect was begun again")
		}
		w.boot(2)
		w.wantRecords(part, 31)
	})
}

func TestRecoveryWaitsWhileALostNodeIsRunning(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		part := w.topicOn("t", 2, 1, 3)
		w.kill(1)
		w.appendSome(part, 5)
		w.kill(2, 3)
		w.declareLost(nodeIDs{2, 3}, 1)
		w.declareLost(nodeIDs{3}, 2)
		w.boot(1, 2)
		w.wantWaiting(1, "node 2 is running with its data")
		w.wantWaiting(2, "node 1 was told that nodes [2 3] are lost")

		w.kill(1, 2)
		for _, n := range w.these(1, 2) {
			_, err := membership.CancelRecovery(n.directory())
			w.check(err)
		}
		w.boot(1, 2, 3)
		w.wantRecords(part, 5)
	})
}

func TestLostNodesThatReturnAreTurnedAway(t *testing.T) {
	for _, removed := range []bool{false, true} {
		simulate(t, votersOnly, func(w *world) {
			part := w.topicOn("t", 2, 1, 3)
			w.kill(1)
			w.appendSome(part, 5)
			w.recoverOn(nodeIDs{2, 3}, 1)
			if removed {
				w.check(errors.Join(w.on(1).RemoveNode(ctx, 2), w.on(1).RemoveNode(ctx, 3)))
				time.Sleep(time.Minute)
			}
			w.boot(2, 3) // Together they are a majority of the cluster that they knew.
			time.Sleep(time.Second)
			for _, p := range []*process{w.on(2), w.on(3)} {
				select {
				case err := <-p.member.Failed():
					if !errors.Is(err, fault.NodeRemoved) {
						w.t.Errorf("node %d failed with %v", p.NodeID(), err)
					}
				default:
					w.t.Errorf("node %d runs on", p.NodeID())
				}
				if w.tryAppend(p, part, "stray") == nil {
					w.t.Errorf("node %d acknowledged a write", p.NodeID())
				}
				if kept := len(w.read(p, part).records); kept < 4 { // It may not know that the last is committed.
					w.t.Errorf("node %d has %d of its 5 records left", p.NodeID(), kept)
				}
			}
			w.kill(2, 3)
			w.appendSome(part, 1)
			w.wantRecords(part, 1)
		})
	}
}

func TestRecoveryReusesNoID(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		w.eventually(w.settled)
		w.kill(3)
		gone := w.createTopic("gone", 1, nil)[0]
		producer, err := w.on(1).NewProducerID(ctx)
		w.check(err)
		before := w.on(1).View()
		w.recoverOn(nodeIDs{1, 2}, 3)

		if next, err := w.on(3).NewProducerID(ctx); err != nil || next < before.NextProducerID {
			w.t.Errorf("producer %d came after %d: %v", next, producer, err)
		}
		w.eventually(func() error {
			_, _, err := w.on(3).CreateTopic(ctx, broker.NewTopic{Name: "new", Partitions: 1, Replicas: 1})
			return err
		})
		if made := w.on(3).View().Topics.Get("new"); made.Partitions[0] <= gone.Shard || made.Version <= before.Index {
			w.t.Errorf("shard %d at version %d came after shard %d at version %d", made.Partitions[0], made.Version, gone.Shard, before.Index)
		}
	})
}

func TestRecoveryFindsShardsThatMovedWhileASurvivorWasDown(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		w.grow(4, 5)
		left, stayed := w.topicOn("left", 1, 2, 3), w.topicOn("stayed", 1, 2, 3)
		w.appendSome(left, 5)
		w.appendSome(stayed, 5)
		w.kill(1) // It goes on believing that it shares both with node 2.
		w.moveTo(left.Shard, 3, 4, 5)
		w.moveTo(stayed.Shard, 2, 4, 5)
		w.appendSome(stayed, 5)
		w.recoverOn(nodeIDs{3, 4, 5}, 1, 2)
		w.wantRecords(left, 5)
		w.wantRecords(stayed, 10)
	})
}

func TestRecoveryCountsASurvivorThatJoinedWhileAnotherWasDown(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		part := w.topicOn("t", 2, 1, 3)
		w.kill(1)
		time.Sleep(3 * time.Second)
		w.boot(4)
		time.Sleep(10 * time.Second)
		w.moveTo(part.Shard, 4, 2, 3)
		w.appendSome(part, 5)
		w.recoverOn(nodeIDs{2, 3}, 4, 1)
		w.wantRecords(part, 5)
	})
}

func TestRecoveryMakesALostCoordinatorAgain(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		w.grow(4, 5)
		part, before := w.topicOn("t", 1, 2, 3), w.on(1).View()
		for _, id := range slices.Concat(before.Groups[:1], before.Txns) {
			w.moveTo(id, 3, 4, 5)
		}
		w.recoverOn(nodeIDs{3, 4, 5}, 1, 2)
		if now := w.on(1).View(); now.Groups[0] < before.NextShard || now.Shards.Len() != before.Shards.Len() {
			w.t.Errorf("the coordinators were %v, and are %v", before.Groups, now.Groups)
		}
		topic, err := w.on(1).Topic(ctx, part.Topic)
		w.check(err)
		_, err = w.on(1).Transact(ctx, []broker.TxnAppend{{Topic: topic, Records: []record.Record{{Value: []byte("v")}}}}, nil)
		w.check(err)
		w.wantRecords(part, 1)
	})
}

func TestRetentionWaitsForTheCursorsOfALostCoordinator(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		w.grow(4, 5)
		part, v := w.topicOn("t", 1, 2, 3), w.on(1).View()
		if v.GroupShard("slow") == v.GroupShard("fast") {
			w.t.Fatal("the two cursors share a coordinator")
		}
		w.moveTo(v.GroupShard("slow"), 3, 4, 5)
		w.moveTo(v.GroupShard("fast"), 1, 2, 3)
		alter := func(change meta.Change) {
			_, err := w.on(1).AlterTopic(ctx, "t", broker.Alteration{Changes: []meta.Change{change}})
			w.check(err)
		}
		seek := func(name string, to record.Position) {
			_, err := w.on(1).SeekCursor(ctx, broker.Cursor{Name: name, Partition: part, Epoch: group.AnyEpoch}, to, false)
			w.check(err)
		}
		wantStart := func(want int64) {
			w.t.Helper()
			time.Sleep(time.Minute)
			at, err := w.on(1).Locate(ctx, part, record.Earliest, false)
			if w.check(err); at.Ends.Start != want {
				w.t.Fatalf("the log starts at %d, want %d", at.Ends.Start, want)
			}
		}
		w.appendSome(part, 10)
		seek("slow", record.Earliest)
		seek("fast", record.Latest)
		alter(meta.Change{Name: "retention.cursors", Value: "consume"})

		w.recoverOn(nodeIDs{3, 4, 5}, 1, 2)
		wantStart(0)
		alter(meta.Change{Name: "retention.cursors.names", Op: meta.Unset})
		wantStart(10)
	})
}

// beginTxn opens a transaction of the ID "x" through its coordinator, and writes one record in it.
func (w *world) beginTxn(part broker.Partition) txn.Producer {
	w.t.Helper()
	time.Sleep(3 * time.Second) // for any election
	p := w.running()[0]
	p = w.on(p.Driver().Leader(p.View().TxnShard("x")).Node)
	producer, err := p.InitTxnProducer(ctx, "x", 10*time.Minute, nil)
	w.check(err)
	w.check(p.AddToTxn(ctx, "x", producer, []broker.Partition{part}, nil))
	info, err := txn.Describe.Call(ctx, p.Driver(), p.View().TxnShard("x"), &txn.Name{ID: "x"})
	w.check(err)
	_, err = p.Append(ctx, part, &partition.AppendRequest{
		Records: []record.Record{{Value: []byte("open")}}, Txn: &partition.Txn{ProducerID: producer.ID, Epoch: producer.Epoch, Number: info.Number},
	})
	w.check(err)
	return producer
}

func TestATransactionThatItsCoordinatorForgotEnds(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		w.grow(4, 5)
		part := w.topicOn("t", 2, 3, 4)
		w.moveTo(w.on(1).View().TxnShard("x"), 3, 1, 4)
		w.beginTxn(w.topicOn("earlier", 2, 3, 4))
		w.kill(1) // Its copy of the coordinator knows the ID, and misses the next epoch.
		forgotten := w.beginTxn(part)
		w.appendSome(part, 1)
		time.Sleep(time.Minute)
		if open := w.read(w.on(2), part).ends; open.Stable == open.High {
			w.t.Fatalf("a transaction that its coordinator knows was ended: %+v", open)
		}
		w.recoverOn(nodeIDs{3, 4, 5}, 1, 2)
		w.wantRecords(part, 1)
		if next := w.beginTxn(part); next.ID == forgotten.ID {
			w.t.Errorf("producer %+v came after %+v", next, forgotten)
		}
	})
}

// TestSimulatedRecovery loses three nodes of five under load, after faults have left the
// survivors' copies uneven, and cuts the power while those agree.
func TestSimulatedRecovery(t *testing.T) {
	from, to := seeds(t)
	for seed := from; seed < to; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, seed, loseAMajority) })
	}
}

func loseAMajority(w *world) {
	x := &nemesis{world: w, random: rand.New(rand.NewPCG(w.seed, 98)), failed: map[*node]bool{}}
	w.grow(4, 5)
	h := newHistory(w)
	stop := h.run()
	defer stop()
	x.rampage(acts / 5)
	var order nodeIDs
	for _, i := range x.random.Perm(nodesMax) {
		order = append(order, shard.NodeID(i+1))
	}
	survivors, lost := order[:2], order[2:]
	w.note("nodes %v will be lost", lost)
	w.kill(survivors[0])
	for range 3 {
		x.move(w.nodes[survivors[1]-1])
		time.Sleep(time.Duration(x.random.Int64N(int64(2 * time.Second))))
	}
	// What the survivors have applied is the least that must be kept.
	parts := append([]broker.Partition{h.trimmed, h.dedup}, h.pair...)
	least := map[broker.Partition][]record.Record{}
	for _, part := range parts {
		if p := w.on(survivors[1]); p.Driver().Replica(part.Shard) != nil && part != h.trimmed {
			least[part] = w.read(p, part).records
		}
	}
	w.crash(x.loss(), w.nodes[:]...)
	stop()

	held := map[shard.ID]bool{}
	for _, id := range survivors {
		for _, c := range w.declareLost(lost, id).Copies {
			held[c.Spec.ID] = true
		}
	}
	w.boot(survivors...)
	for range 3 {
		n := w.nodes[survivors[x.random.IntN(2)]-1]
		n.cutStep.Store(x.comingStep(n))
		time.Sleep(time.Duration(x.random.Int64N(int64(4 * time.Second))))
		w.crash(x.loss(), n)
		w.mustStart(n)
	}
	w.eventually(func() error { return errors.Join(w.on(survivors[0]).member.Ready(), w.on(survivors[1]).member.Ready()) })
	p := w.on(survivors[0])
	w.eventually(func() error {
		for id, at := range p.View().Shards.All() {
			if coordinator := at.Spec.Dir == ""; (held[id] || coordinator) && p.Driver().Leader(id).Node == 0 {
				return fmt.Errorf("%s has no leader\n%s", at, w.describe(id))
			}
		}
		return nil
	})
	for _, part := range slices.DeleteFunc(parts, func(part broker.Partition) bool { return !held[part.Shard] }) {
		w.eventually(func() error { return w.tryAppend(p, part, "after") })
		w.eventually(func() error { return w.keeps(part, least[part]) })
	}
}

// keeps says how a partition's leader falls short of starting with some records, and ending with the one added after the recovery.
func (w *world) keeps(part broker.Partition, least []record.Record) error {
	leader := w.running()[0].Driver().Leader(part.Shard).Node
	if leader == 0 {
		return fmt.Errorf("%s has no leader", part)
	}
	got := w.read(w.on(leader), part)
	same := func(a, b record.Record) bool { return a.Offset == b.Offset && string(a.Value) == string(b.Value) }
	switch n := len(got.records); {
	case n == 0 || string(got.records[n-1].Value) != "after":
		return fmt.Errorf("readers of %s do not reach its end: %+v", part, got.ends)
	case n <= len(least) || !slices.EqualFunc(got.records[:len(least)], least, same):
		return fmt.Errorf("%s has %d records, which do not start with the %d that a survivor had", part, n, len(least))
	}
	return nil
}
