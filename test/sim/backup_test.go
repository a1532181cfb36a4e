package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// fiveNodes grows the cluster before it has topics, so that no voter holds every partition.
func fiveNodes(w *world) *history {
	w.eventually(w.settled)
	for _, n := range w.nodes[founders:] {
		w.mustStart(n)
	}
	return newHistory(w)
}

// backedUp is a copy of a backup's directory, and what was acknowledged before it began.
type backedUp struct {
	takenBackup
	txns map[string]bool
}

func (h *history) backUpTo(fs *memfs.FS, source backup.Source) (b backedUp, stored *backup.Stored, err error) {
	h.mu.Lock()
	b.acknowledged, b.txns = maps.Clone(h.spread.acknowledged), maps.Clone(h.txns)
	h.mu.Unlock()
	stored, err = backup.Store(ctx, fs, backupDir, source)
	b.fs = fs.Image(memfs.KeepUnsynced, h.seed)
	return b, stored, err
}

// checkBackedUp wants each ID once, and each transaction whole.
func (h *history) checkBackedUp(b backedUp) {
	h.checkRestored(b.takenBackup)
	restored, err := brokertest.Open(brokertest.Config{FS: b.fs, Dir: dataDir})
	h.check(err)
	defer restored.Close()
	var pair [2]contents
	h.eventually(func() error {
		for i, part := range h.pair {
			if pair[i] = h.read(&process{Broker: restored}, part); pair[i].ends.Stable != pair[i].ends.High {
				return errors.New("a restored transaction stays open")
			}
		}
		return nil
	})
	(&history{world: h.world, txns: b.txns}).checkTxns(pair[0].records, pair[1].records)
}

// Each backup goes to the same directory through any node, while a node dies at any moment of it.
func TestABackupOfFiveNodesUnderLoadRestoresToAConsistentState(t *testing.T) {
	story := func(w *world) {
		h, x, fs := fiveNodes(w), newNemesis(w), memfs.New()
		h.clients = []func(call) error{call.transact, call.transact, call.sendAsRivals, call.sendInOrder, call.sendInTxn, call.enqueue, call.consume}
		stop := h.run()
		defer stop()
		var taken []backedUp
		for round := range 3 {
			time.Sleep(500 * time.Millisecond)
			via, victim, after := x.pick().process.Load(), x.pick(), time.Duration(x.random.IntN(150*int(1+w.seed%5)))*time.Millisecond
			done := make(chan struct{})
			go func() {
				defer close(done)
				b, stored, err := h.backUpTo(fs, via.Backup)
				switch w.note("backup through node %d: %v", via.NodeID(), err); {
				case err == nil:
					w.count("shards from other nodes", len(stored.Sources))
					w.count("bytes kept", int(stored.Bytes()-stored.Copied))
				case round != 1:
					w.t.Errorf("backup %d: %v", round, err)
					return
				default: // The earlier one must be whole.
					b.acknowledged, b.txns = taken[0].acknowledged, taken[0].txns
				}
				taken = append(taken, b)
			}()
			if round == 1 {
				time.Sleep(after)
				w.crash(x.loss(), victim)
			}
			if <-done; w.t.Failed() {
				return
			}
			x.mend()
			w.eventually(w.settled)
		}
		stop()
		w.close()
		for _, b := range taken {
			h.checkBackedUp(b)
		}
	}
	simulateSeeds(t, func(uint64) shape { return shape{} }, story, "shards from other nodes", "bytes kept", "transactions", "duplicates across partitions")
}

func TestWritesGoOnAndLinksGoWhenABackupsNodeDies(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		h := fiveNodes(w)
		at := w.running()[0].View().Shards.Get(h.trimmed.Shard)
		writer := w.nodes[at.Replicas[0]-1].process.Load()
		via := w.nodes[slices.IndexFunc(w.nodes[:], func(n *node) bool { return !slices.Contains(at.Replicas, n.id) })]
		topic := writer.View().Topics.Get(h.trimmed.Topic)
		linked := func() bool {
			return slices.ContainsFunc(w.nodes[:], func(n *node) bool {
				exists, _ := vfs.Exists(n.fs, dataDir+"/backup.links")
				return exists && n != via
			})
		}
		write := func() time.Duration {
			began := time.Now()
			_, err := writer.AppendRouted(ctx, topic, []record.Record{{Value: []byte("v"), Partition: broker.AnyPartition}}, false)
			w.check(err)
			return time.Since(began)
		}
		write()
		dying := via.process.Load()
		go func() { _, _ = backup.Store(ctx, memfs.New(), backupDir, dying.Backup) }()
		for giveUp := time.Now().Add(10 * time.Second); !linked(); time.Sleep(time.Millisecond) {
			if time.Now().After(giveUp) {
				w.t.Fatal("no other node made links")
			}
		}
		w.crash(memfs.KeepUnsynced, via)
		if waited := write(); waited < 500*time.Millisecond || waited > 1100*time.Millisecond {
			w.t.Errorf("a write waited %v for a pause of a second", waited)
		}
		if time.Sleep(31 * time.Second); linked() {
			w.t.Error("the links are still there")
		}
		_, err := backup.Store(ctx, memfs.New(), backupDir, writer.Backup)
		w.check(err)
	})
}

func TestASlowBackupKeepsOutAnotherAndOutlastsADeletion(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		h := fiveNodes(w)
		first, second := w.running()[0], w.running()[4]
		h.clients = []func(call) error{call.transact}
		stop := h.run()
		time.Sleep(2 * time.Second)
		stop()
		waited := false
		b, _, err := h.backUpTo(memfs.New(), func(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error {
			return first.Backup(ctx, base, func(c backup.Chunk) error {
				if !waited {
					waited = true
					w.check(second.DeleteTopic(ctx, second.View().Topics.Get(h.pair[0].Topic)))
					time.Sleep(40 * time.Second)
					if _, err := backup.Store(ctx, memfs.New(), backupDir, second.Backup); !errors.Is(err, fault.PolicyViolation) {
						w.t.Errorf("a second backup gave %v", err)
					}
				}
				return send(c)
			})
		})
		w.check(err)
		h.checkBackedUp(b)
	})
}

func TestABackupNamesAShardWithoutAMajority(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		fiveNodes(w)
		_, _, err := w.running()[0].CreateTopic(ctx, broker.NewTopic{Name: "lone", Partitions: 1, Replicas: 1})
		w.check(err)
		w.eventually(w.settled)
		v := w.running()[0].View()
		w.crash(memfs.KeepUnsynced, w.nodes[v.Shards.Get(v.Topics.Get("lone").Partitions[0]).Replicas[0]-1])
		if _, err := backup.Store(ctx, memfs.New(), backupDir, w.running()[0].Backup); err == nil || !strings.Contains(err.Error(), "lone") {
			w.t.Errorf("the backup gave %v", err)
		}
	})
}
