package powercut

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

// TestLog cuts the power at every step of appending, rolling, checkpointing, trimming,
// deleting topics and recovering. A node that syncs must keep all that it acknowledged,
// and one that does not may lose only a suffix of it.
func TestLog(t *testing.T) {
	for seed := range seeds(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			// The clock stands still. A node that opens in a new minute runs retention, and the model trims only on request.
			run := newLogRun(seed, machine{syncNever: seed%2 == 1, clock: shardtest.NewClock()}, "")
			if err := run.check(); err != nil {
				t.Fatalf("%v\nreplay: ONCELOG_POWERCUT_SEEDS=%d go test ./test/powercut -run '^TestLog$/^%d$'", err, seed+1, seed)
			}
			t.Logf("%d operations, %d cuts", len(run.history), len(run.cuts))
		})
	}
}

// TestStagedLog is TestLog for a node that writes its batches to their segments first, and
// journals references to them. Some of the batches are refused, or lose duplicates.
func TestStagedLog(t *testing.T) {
	for seed := range seeds(1) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			run := newLogRun(seed, machine{staging: true, clock: shardtest.NewClock()}, "")
			if err := run.check(); err != nil {
				t.Fatalf("%v\nreplay: ONCELOG_POWERCUT_SEEDS=%d go test ./test/powercut -run '^TestStagedLog$/^%d$'", err, seed+1, seed)
			}
			t.Logf("%d operations, %d cuts, %d bytes of values, %+v", len(run.history), len(run.cuts), run.valueBytes, run.staged)
			if run.staged.adopted < run.valueBytes/2 || run.staged.copied == 0 {
				t.Error("too little was staged")
			}
		})
	}
}

// TestEverySyncIsNeeded turns off each line that syncs, in turn, and expects TestLog's
// check to fail. So no sync is there for nothing, and the check is strong enough to matter.
func TestEverySyncIsNeeded(t *testing.T) {
	const seedsMax = 6
	run := newLogRun(0, machine{}, "")
	run.paused.Store(true)
	if err := attempt(run.play); err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{"datadir/", "journal/", "engine/", "segment/", "idstore/"} {
		if !slices.ContainsFunc(run.sites, func(site string) bool { return strings.HasPrefix(site, part) }) {
			t.Errorf("the workload reaches no sync in %s, only %q", part, run.sites)
		}
	}
	staging := newLogRun(0, machine{staging: true}, "")
	staging.paused.Store(true)
	if err := attempt(staging.play); err != nil {
		t.Fatal(err)
	}
	stagingSites := slices.DeleteFunc(staging.sites, func(site string) bool {
		return slices.Contains(run.sites, site) || !strings.HasPrefix(site, "segment/")
	})
	if len(stagingSites) < 2 {
		t.Errorf("staging syncs a file and a directory, and the workload reaches only %q", stagingSites)
	}
	for _, site := range slices.Concat(run.sites, stagingSites) {
		if strings.HasPrefix(site, "journal/witness.go") {
			continue // They protect no data. The journal's own tests show what needs them.
		}
		if strings.HasPrefix(site, "timekeeper/") {
			continue // They matter only after the clock has jumped, as the timekeeper's own tests show.
		}
		t.Run(site, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(seedsMax) {
				if err := newLogRun(seed, machine{staging: slices.Contains(stagingSites, site)}, site).check(); err != nil {
					t.Logf("seed %d: %.200s", seed, err)
					return
				}
			}
			t.Errorf("%d seeds pass without this sync", seedsMax)
		})
	}
}

// logRun is one workload and its history.
type logRun struct {
	recorder
	machine
	seed    uint64
	random  *rand.Rand
	skipped string
	sites   []string

	node    *node
	model   logModel
	history []logModel // after each operation, the first being none
	serial  int

	staged     staged
	valueBytes int64
}

func newLogRun(seed uint64, m machine, skipped string) *logRun {
	r := &logRun{machine: m, seed: seed, random: rand.New(rand.NewPCG(seed, 3)), skipped: skipped}
	r.model.logs = map[string]logState{}
	r.history = []logModel{r.model.clone()}
	return r
}

func (r *logRun) check() error {
	if err := attempt(r.play); err != nil {
		return err
	}
	return r.each(r.seed, r.verify)
}

// do runs one operation, which brings the model up to date. synced says that it leaves
// nothing unsynced, even on a node that does not wait for syncs.
func (r *logRun) do(synced bool, op func()) {
	n := r.begun.Add(1)
	op()
	r.history = append(r.history, r.model.clone())
	if r.acked.Store(n); synced {
		r.synced.Store(n)
	}
}

func (r *logRun) start(fs *memfs.FS) {
	fs.RecordSyncSites()
	r.do(false, func() {
		r.node = r.open(r.watch(fs))
		r.model.clusterID = r.node.ClusterID()
	})
}

func (r *logRun) stop() *memfs.FS {
	r.sites = slices.Compact(slices.Sorted(slices.Values(append(r.sites, r.node.fs.SyncSites()...))))
	r.staged.add(r.node)
	return r.node.kill()
}

func (r *logRun) play() {
	fs := memfs.New()
	fs.SkipSync(r.skipped)
	r.start(fs)
	defer func() { r.stop() }()
	r.create("a", false)
	r.create("b", true)

	// Each kind of operation comes at least once, in an order that the seed picks.
	ops := slices.Repeat([]func(){r.append, r.append, r.pipeline, r.checkpoint}, 3)
	ops = append(ops, r.trim, r.truncate, r.recreate, r.restart, r.crash, func() { r.start(r.stop()) })
	if r.staging {
		ops = append(ops, r.refuse, r.refuse, r.repeat, r.repeat)
	}
	r.random.Shuffle(len(ops), func(i, j int) { ops[i], ops[j] = ops[j], ops[i] })
	for _, op := range append(ops, r.trim, r.checkpoint, func() { r.delete("a") }, r.scrub, r.append) {
		op()
	}
	r.record(r.node.fs, memfs.Step{Op: "the end"})
}

func (r *logRun) pick() (string, broker.Partition) {
	names := r.model.names()
	name := names[r.random.IntN(len(names))]
	return name, must(r.node.Partition(ctx, name, 0))
}

func (r *logRun) create(name string, dedups bool) {
	values := settings.Values{"segment.bytes": "3000", "retention.bytes": "2000"}
	if dedups {
		values["dedup.window.ms"] = "1d"
	}
	r.do(false, func() {
		_, _, err := r.node.CreateTopic(ctx, broker.NewTopic{Name: name, Partitions: 1, Replicas: 1, Settings: values})
		check(err)
		r.serial++
		r.model.logs[name] = logState{prefix: fmt.Sprintf("topic%d/", r.serial), dedups: dedups}
	})
}

func (r *logRun) delete(name string) {
	r.do(true, func() {
		check(r.node.DeleteTopic(ctx, must(r.node.Topic(ctx, name))))
		r.model.deleted = append(slices.Clip(r.model.deleted), r.model.logs[name].prefix)
		delete(r.model.logs, name)
	})
}

func (r *logRun) recreate() {
	name, _ := r.pick()
	dedups := r.model.logs[name].dedups
	r.delete(name)
	r.create(name, dedups)
}

// request returns the append of values, each its own ID where the topic deduplicates.
func (s logState) request(values ...string) *partition.AppendRequest {
	req := &partition.AppendRequest{Records: make([]record.Record, len(values))}
	for i, value := range values {
		if req.Records[i].Value = []byte(value); s.dedups {
			req.Records[i].ID = label(value)
		}
	}
	return req
}

func (r *logRun) newValues(name string) (values []string) {
	for range 1 + r.random.IntN(3) {
		r.serial++
		values = append(values, fmt.Sprintf("%s%d%s", r.model.logs[name].prefix, r.serial, strings.Repeat(".", r.random.IntN(1500))))
	}
	for i := 0; i < 8 && r.model.logs[name].dedups; i++ { // Enough IDs to need files of their own.
		r.serial++
		values = append(values, fmt.Sprint(r.model.logs[name].prefix, r.serial))
	}
	r.valueBytes += int64(len(strings.Join(values, "")))
	return values
}

func (r *logRun) append() {
	name, p := r.pick()
	values, log := r.newValues(name), r.model.logs[name]
	r.do(false, func() {
		if results := must(r.node.Append(ctx, p, log.request(values...))); results[0].Offset != int64(len(log.values)) {
			failf("an append to %s after %d records went to %+v", name, len(log.values), results)
		}
		r.model.appended(name, values...)
	})
}

// refuse sends an append that is refused, and that must be in no file after the next scrub.
func (r *logRun) refuse() {
	name, p := r.pick()
	r.serial++
	value := fmt.Sprintf("refused%d/", r.serial)
	req := r.model.logs[name].request(value)
	req.HasExpect, req.Expect = true, 1<<40
	r.do(false, func() {
		if _, err := r.node.Append(ctx, p, req); !errors.Is(err, fault.OffsetConflict) {
			failf("an append that expected another offset gave %v", err)
		}
		r.model.deleted = append(slices.Clip(r.model.deleted), value)
	})
}

// repeat sends a new record together with those that the deduplicating topic has.
func (r *logRun) repeat() {
	log := r.model.logs["b"]
	r.serial++
	value := fmt.Sprint(log.prefix, r.serial)
	r.do(false, func() {
		must(r.node.Append(ctx, must(r.node.Partition(ctx, "b", 0)), log.request(append(slices.Clip(log.values), value)...)))
		r.model.appended("b", value)
	})
}

// pipeline has several appends in flight. Whatever survives of them must be a prefix.
func (r *logRun) pipeline() {
	var pending sync.WaitGroup
	failures := make([]error, 3)
	for i := range failures {
		name, p := r.pick()
		values, n := r.newValues(name), r.begun.Add(1)
		pending.Add(1)
		r.node.AppendAsync(ctx, p, r.model.logs[name].request(values...), func(_ []record.Result, err error) {
			defer pending.Done()
			if failures[i] = err; err == nil {
				r.acked.Store(n)
			}
		})
		r.model.appended(name, values...)
		r.history = append(r.history, r.model.clone())
	}
	pending.Wait()
	for _, err := range failures {
		check(err)
	}
}

func (r *logRun) trimmed(name string, reply *partition.TrimReply) {
	log := r.model.logs[name]
	if reply.From != int64(log.start) || reply.Start < reply.From || reply.Start > int64(len(log.values)) {
		failf("trimming %s from [%d,%d) gave %+v", name, log.start, len(log.values), reply)
	}
	log.start = int(reply.Start)
	r.model.logs[name] = log
}

func (r *logRun) trim() {
	for _, name := range r.model.names() {
		r.do(false, func() { r.trimmed(name, must(r.node.Trim(ctx, must(r.node.Partition(ctx, name, 0)), false))) })
	}
}

func (r *logRun) truncate() {
	name, p := r.pick()
	before := record.AtOffset(int64(r.random.IntN(len(r.model.logs[name].values) + 1)))
	r.do(false, func() { r.trimmed(name, must(r.node.Truncate(ctx, p, before, false))) })
}

func (r *logRun) checkpoint() {
	_, p := r.pick()
	r.do(true, func() { check(r.node.Driver().Checkpoint(ctx, p.Shard)) })
}

func (r *logRun) scrub() {
	r.do(true, func() {
		check(r.node.Driver().Scrub(ctx))
		r.model.erased = r.model.deleted
	})
}

func (r *logRun) restart() {
	r.do(true, func() { check(r.node.Close()) })
	r.start(r.stop())
}

func (r *logRun) crash() {
	if r.syncNever {
		r.checkpoint() // The history has no branches, so lose nothing.
	}
	r.start(r.stop().Image(memfs.TearUnsynced, r.seed))
}

// durable returns how many operations must survive a cut.
func (r *logRun) durable(c cut, loss memfs.Loss) int {
	if r.syncNever && loss != memfs.KeepUnsynced {
		return c.synced
	}
	return c.acked
}

// verify recovers one cut, and holds the node to what it then showed through another.
func (r *logRun) verify(c cut, disk *memfs.FS, loss memfs.Loss) {
	least := r.durable(c, loss)
	// A process killed with a name unsynced leaves that to the next, so cut its recovery too.
	var recovery recorder
	recovery.paused.Store(loss != memfs.KeepUnsynced || c.step.Op != memfs.OpSyncDir)
	n := r.open(recovery.watch(disk))
	defer n.kill()
	recovery.paused.Store(true)
	if id := r.history[least].clusterID; id != "" && id != n.ClusterID() {
		failf("the cluster ID was %s and is %s", id, n.ClusterID())
	}
	m := n.match(r.history[least : c.begun+1]).clone()
	n.checkFiles(m, r.history[least].erased)
	if loss == memfs.DropUnsynced {
		return
	}

	survives := func() {
		again := r.open(n.fs.Image(memfs.DropUnsynced, 0))
		defer again.kill()
		again.match([]logModel{m})
	}
	if loss == memfs.KeepUnsynced {
		survives()
		for i, second := range recovery.taken() {
			for way := range c.tears() {
				again := r.open(second.disk.Image(memfs.TearUnsynced, r.seed<<32|uint64(c.step.N<<16|i<<8|way)))
				defer again.kill()
				again.match(r.history[r.durable(c, memfs.TearUnsynced) : c.begun+1])
			}
		}
	}
	for _, name := range m.names() {
		log, values := m.logs[name], []string{"after the cut"}
		if log.dedups { // Exactly the IDs of stored records are remembered, trimmed ones too.
			values = append(values, log.values...)
		}
		for i, result := range must(n.Append(ctx, must(n.Partition(ctx, name, 0)), log.request(values...))) {
			if result.Duplicate != (i > 0) {
				failf("appending %s to %s again gave %+v", label(values[i]), name, result)
			}
		}
		m.appended(name, values[0])
	}
	if loss == memfs.KeepUnsynced {
		check(n.Driver().Scrub(ctx)) // Now only checkpoints and segments hold it.
		survives()
	}
}
