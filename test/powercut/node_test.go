package powercut

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const dataDir = "data"

var ctx = context.Background()

// seeds returns how many seeds to run.
func seeds(quick uint64) uint64 {
	if n, err := strconv.ParseUint(os.Getenv("ONCELOG_POWERCUT_SEEDS"), 10, 64); err == nil {
		return n
	}
	return quick
}

// mismatch is a finding. It travels as a panic, so that a scenario reads as a story and
// its caller can still choose between failing a test and expecting a failure.
type mismatch struct{ error }

func failf(format string, args ...any) { panic(mismatch{fmt.Errorf(format, args...)}) }

func check(err error) {
	if err != nil {
		panic(mismatch{err})
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// attempt returns the finding that ends f, if one does.
func attempt(f func()) (err error) {
	defer func() {
		r := recover()
		if found, ok := r.(mismatch); ok {
			err = found.error
		} else if r != nil {
			panic(r)
		}
	}()
	f()
	return nil
}

// node is a broker on a file system in memory.
type node struct {
	*brokertest.Broker
	fs *memfs.FS
}

// machine is how nodes are opened.
type machine struct {
	syncNever bool
	staging   bool // stage every append that can be foreseen, however small
	values    settings.Values
	clock     shard.Clock // the default is the system's
}

// open starts a node whose journal is so small that its files are reused all the time.
// Unless values say otherwise, retention and cleaning run only when a scenario asks,
// or when a new minute has begun since the node last ran.
func (m machine) open(fs *memfs.FS) *node {
	values := settings.Values{"log.retention.check.interval.ms": "1d", "log.cleaner.backoff.ms": "1d",
		"disk.reserve.bytes": "0", "ids.memory.bytes": "4096"}
	maps.Copy(values, m.values)
	b, err := brokertest.Open(brokertest.Config{
		Dir: dataDir, FS: fs, Clock: m.clock, SyncNever: m.syncNever, Settings: new(must(settings.ParseBroker(values))),
		Tune: func(c *engine.Config) {
			if c.JournalBytesMax = 64 << 10; m.staging {
				c.StageBytesMin = 1
			}
		},
	})
	check(err)
	return &node{b, fs}
}

// kill stops the node at once, and returns its disk with unsynced writes still unsynced.
func (n *node) kill() *memfs.FS {
	left := n.fs.PowerCut(memfs.KeepUnsynced, 0)
	_ = n.Close() // It fails, since the power is off.
	return left
}

// staged counts the bytes that nodes have staged, by what became of them.
type staged struct{ adopted, copied int64 }

func (s *staged) add(n *node) {
	stats := n.SegmentStats()
	s.adopted, s.copied = s.adopted+stats.AdoptedBytes, s.copied+stats.CopiedBytes
}

// read returns a partition's committed records.
func (n *node) read(p broker.Partition) (records []record.Record, ends partition.Ends) {
	for req := (partition.ReadRequest{To: -1, SkipDeleted: true}); ; {
		reply := must(partition.Read.Call(ctx, n.Driver(), p.Shard, &req))
		if records, req.From = append(records, reply.Records...), reply.Next; len(reply.Records) == 0 {
			return records, reply.Ends
		}
	}
}

// cut is the disk just before one step of I/O.
type cut struct {
	disk *memfs.FS
	step memfs.Step
	// The first acked operations had been acknowledged, the first synced of them had been
	// followed by a sync, and no more than the first begun had started.
	synced, acked, begun int
}

// tears returns in how many ways to tear the cut: more while the directory is being made,
// since that happens only once in a run.
func (c cut) tears() int {
	if c.acked == 0 {
		return 5
	}
	return 1
}

// recorder numbers a workload's operations, and copies the disk before each step.
type recorder struct {
	synced, acked, begun atomic.Int64
	paused               atomic.Bool

	mu   sync.Mutex
	cuts []cut
}

func (r *recorder) watch(fs *memfs.FS) *memfs.FS {
	fs.SetHook(func(step memfs.Step) error {
		if step.Op.Mutates() && !r.paused.Load() {
			r.record(fs, step)
		}
		return nil
	})
	return fs
}

func (r *recorder) record(fs *memfs.FS, step memfs.Step) {
	c := cut{step: step, synced: int(r.synced.Load()), acked: int(r.acked.Load())}
	c.disk = fs.Image(memfs.KeepUnsynced, 0)
	c.begun = int(r.begun.Load())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cuts = append(r.cuts, c)
}

func (r *recorder) taken() []cut {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cuts
}

// each recovers every cut in each way, and returns the first finding.
func (r *recorder) each(seed uint64, verify func(c cut, disk *memfs.FS, loss memfs.Loss)) error {
	for i, c := range r.taken() {
		losses := append([]memfs.Loss{memfs.DropUnsynced, memfs.KeepUnsynced}, slices.Repeat([]memfs.Loss{memfs.TearUnsynced}, c.tears())...)
		for way, loss := range losses {
			err := attempt(func() { verify(c, c.disk.Image(loss, seed<<32|uint64(i)<<8|uint64(way)), loss) })
			if err != nil {
				return errors.Join(fmt.Errorf("%v before cut %d (%s %s), in operation %d", loss, i, c.step.Op, c.step.Path, c.begun), err)
			}
		}
	}
	return nil
}
