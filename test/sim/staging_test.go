package sim

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// stages reports whether the nodes stage every append that they can, however small.
func (w *world) stages() bool { return w.seed%7 != 5 && !w.syncNever }

// countStaged counts what a process that is ending has staged.
func (w *world) countStaged(p *process) {
	if !w.stages() {
		return
	}
	stats := p.SegmentStats()
	w.count("bytes adopted", int(stats.AdoptedBytes))
	w.count("bytes staged in vain", int(stats.CopiedBytes))
	for _, local := range p.LocalPartitions() {
		w.count("bytes stored while staging", int(local.Machine.Stats().BytesIn))
	}
}

func (w *world) filesWith(n *node, text string) (paths []string) {
	w.check(vfs.Walk(n.fs, dataDir, func(path string, _ int64) error {
		if data, _ := vfs.ReadFile(n.fs, path); bytes.Contains(data, []byte(text)) { // It may have gone meanwhile.
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

// A leader that is cut off stages a batch, and the next leader's entries replace it. The batch
// must never be read, and erasing its key must reach it, with or without crashes on the way.
func TestAStagedEntryIsOverwrittenAndErased(t *testing.T) {
	for way := range 8 {
		t.Run(fmt.Sprint(way), func(t *testing.T) {
			// With the smallest journal, a checkpoint takes the entry into its tail. With the largest, none does.
			simulate(t, uint64(way/4*3), func(w *world) { overwriteAndErase(w, way&1 != 0, way&2 != 0) })
		})
	}
}

func overwriteAndErase(w *world, crashBefore, crashAfter bool) {
	w.eventually(w.settled)
	part := w.createTopic("kv", 1, map[string]string{"cleanup.policy": "compact"})[0]
	put := func(p *process, key, value string) {
		w.eventually(func() error {
			_, err := p.Append(ctx, part, &partition.AppendRequest{Records: []record.Record{{Key: []byte(key), Value: []byte(value)}}})
			return err
		})
	}
	restart := func(n *node) {
		w.crash(memfs.TearUnsynced, n)
		w.mustStart(n)
	}
	put(w.running()[0], "secret", "committed-secret")
	old := w.nodes[w.running()[0].Driver().Leader(part.Shard).Node-1]
	other := w.nodes[int(old.id)%founders].process.Load()
	for _, n := range w.nodes[:founders] {
		w.net.Cut(old.host, n.host)
		w.net.Cut(n.host, old.host)
	}
	driver, before := old.process.Load().Driver(), old.process.Load().SegmentStats().StagedBytes
	data := batch.Build(nil, []record.Record{{Key: []byte("secret"), Value: []byte("overwritten-secret")}}, batch.Options{Now: time.Now()})
	driver.Replica(part.Shard).Machine().(*partition.Partition).Produce(ctx, data, shard.CompletionFunc(func(any, error) {}))
	driver.Commit()
	w.eventually(func() error {
		if leader := other.Driver().Leader(part.Shard).Node; leader == 0 || leader == old.id {
			return errors.New("the others have no leader")
		}
		return nil
	})
	if old.process.Load().SegmentStats().StagedBytes == before {
		w.t.Fatal("the batch was not staged")
	}
	put(other, "a", "replaces it")
	if crashBefore {
		restart(old)
	}
	w.net.Heal()
	w.eventually(w.settled)
	put(other, "b", "follows")
	time.Sleep(time.Second)
	if crashAfter {
		restart(old)
		w.eventually(w.settled)
	}
	w.agreed(part, true)
	want := map[string]string{"secret": "committed-secret", "a": "replaces it", "b": "follows"}
	if got := w.read(other, part).latest(); !maps.Equal(got, want) {
		w.t.Errorf("the partition has %q", got)
	}

	topic, err := other.Topic(ctx, "kv")
	w.check(err)
	_, err = other.Erase(ctx, topic, []byte("secret"), false)
	w.check(err)
	for _, n := range w.nodes[:founders] {
		for range 2 {
			if files := w.filesWith(n, "-secret"); len(files) > 0 {
				w.t.Errorf("on node %d, %v still hold an erased value", n.id, files)
			}
			restart(n)
		}
	}
	w.eventually(w.settled)
	w.agreed(part, true)
}
