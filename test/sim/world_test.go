package sim

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/memnet"
)

const (
	dataDir  = "data"
	founders = 3
	nodesMax = 5
	// patience is the simulated time within which a mended cluster must recover.
	patience = 3 * time.Minute
)

var ctx = context.Background()

// world is a cluster. Only the test's own goroutine starts and stops nodes.
type world struct {
	t     *testing.T
	seed  uint64
	began time.Time
	net   *memnet.Network
	nodes [nodesMax]*node
	size  int // how many have ever been started
	shape

	mu    sync.Mutex
	diary []string
	seen  map[string]int
}

// shape is how a world's nodes are set up. The zero value is a cluster.
type shape struct {
	alone     bool // one node, which is no member of a cluster
	syncNever bool
}

// replicas is how many nodes a world begins with.
func (s shape) replicas() int {
	if s.alone {
		return 1
	}
	return founders
}

// node is a machine, which outlives its processes.
type node struct {
	id      shard.NodeID
	host    string
	fs      *memfs.FS
	process atomic.Pointer[process]

	diskBytes int64 // its --max-disk

	// Its faults.
	stalled, paused, lossy atomic.Bool
	skew                   atomic.Int64
	failStep, cutStep      atomic.Int64 // the I/O step that fails, and the one that cuts the power
	random                 *rand.Rand   // for Delays, which its driver's lock guards
	began                  time.Time
}

type process struct {
	*brokertest.Broker
	member *membership.Member // nil on a single node
}

func newWorld(t *testing.T, seed uint64, s shape) *world {
	w := &world{t: t, seed: seed, shape: s, began: time.Now(), net: memnet.New(time.Duration(1+seed%5) * time.Millisecond), seen: map[string]int{}}
	for i := range w.nodes {
		w.nodes[i] = &node{
			id: shard.NodeID(i + 1), host: fmt.Sprintf("10.0.0.%d:1", i+1), fs: memfs.New(),
			random: rand.New(rand.NewPCG(seed, uint64(i))), began: w.began,
		}
	}
	for _, n := range w.nodes[:s.replicas()] {
		w.mustStart(n)
	}
	return w
}

func (w *world) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.diary = append(w.diary, fmt.Sprintf("%8.3f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) count(event string, n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[event] += n
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// Read implements shard.Clock.
func (n *node) Read() (int64, time.Duration) {
	return time.Now().UnixNano() + n.skew.Load(), time.Since(n.began)
}

// Paused implements cluster.Faults.
func (n *node) Paused() bool { return n.paused.Load() }

// Delays implements cluster.Faults.
func (n *node) Delays() []time.Duration {
	if !n.lossy.Load() {
		return []time.Duration{0}
	}
	late := time.Duration(n.random.Int64N(int64(2 * time.Second)))
	return [][]time.Duration{nil, {late}, {late / 20}, {0, late}, {0}, {0}, {0}}[n.random.IntN(7)]
}

func (w *world) hook(n *node, fs *memfs.FS) memfs.Hook {
	return func(s memfs.Step) error {
		// Only the journal stalls: machines wait on plain mutexes, which would stop simulated time.
		for n.stalled.Load() && strings.Contains(s.Path, journal.DirName) && !fs.Halted() {
			time.Sleep(50 * time.Millisecond)
		}
		switch step := int64(s.N); {
		case !s.Op.Mutates():
		case step == n.cutStep.Load():
			// A node that still talked would report a failed disk, which is another fault.
			w.net.Reset(n.host, true)
			w.note("  node %d loses power at %s %s", n.id, s.Op, s.Path)
			return memfs.ErrPowerCut
		case step == n.failStep.Load():
			return memfs.ErrInjected
		}
		return nil
	}
}

// alarming matches what a node says when it finds its own data wrong. Its peers would
// quietly rebuild it, and so hide the bug.
var alarming = regexp.MustCompile(`damaged|cannot be trusted|make no sense|malformed|merge a snapshot|in place of a delta`)

type nodeLog struct {
	w    *world
	node *node
	fs   *memfs.FS
}

func (l nodeLog) Write(line []byte) (int, error) {
	if !l.fs.Halted() {
		_, text, _ := bytes.Cut(bytes.TrimSpace(line), []byte("msg="))
		l.w.note("  node %d: %s", l.node.id, text)
		if alarming.Match(text) && !bytes.Contains(text, []byte("injected")) && !bytes.Contains(text, []byte("no space")) &&
			!bytes.Contains(text, []byte("power is cut")) && !bytes.Contains(text, []byte("disk")) {
			l.w.t.Errorf("node %d: %s", l.node.id, text)
		}
	}
	return len(line), nil
}

func (w *world) start(n *node) error {
	w.size = max(w.size, int(n.id))
	n.cutStep.Store(0)
	n.failStep.Store(0)
	n.stalled.Store(false)
	n.fs.SetLimit(1 << 40)
	n.fs.SetHook(w.hook(n, n.fs))
	log := slog.New(slog.NewTextHandler(nodeLog{w, n, n.fs}, &slog.HandlerOptions{Level: slog.LevelWarn}))
	values, err := settings.ParseBroker(settings.Values{
		"log.retention.check.interval.ms": "2000", "log.cleaner.backoff.ms": "500", "log.cleaner.dedupe.buffer.size": "4096",
		"disk.reserve.bytes": "0", "ids.memory.bytes": "4096", "segment.buffer.bytes": "8192",
	})
	w.check(err)
	cfg := brokertest.Config{
		Dir: dataDir, FS: n.fs, Clock: n, Log: log, Settings: &values, MaxDiskBytes: n.diskBytes, SyncNever: w.syncNever,
		Tune: func(c *engine.Config) {
			if c.JournalBytesMax = 64 << 10 << (w.seed % 4); w.stages() {
				c.StageBytesMin = 1
			}
		},
	}
	if !w.alone {
		return w.startMember(n, cfg)
	}
	b, err := brokertest.Open(cfg)
	if err == nil {
		n.process.Store(&process{Broker: b})
	}
	return err
}

func (w *world) startMember(n *node, nodeCfg brokertest.Config) error {
	listener := w.net.Listen(n.host)
	cfg := membership.Config{
		FS: n.fs, Dir: dataDir, NodeID: n.id, Log: nodeCfg.Log, Dial: w.net.Dialer(n.host), Founders: map[shard.NodeID]string{},
		ReadOnly: n.id == nodesMax && w.seed%2 == 0,
		Listen:   func() (net.Listener, string, error) { return listener, n.host, nil },
		Tune: func(c *cluster.Config) {
			c.LogBytesMax, c.StallAfter, c.BalanceAfter, c.Faults = 4<<10<<(w.seed%3), time.Second, time.Second, n
		},
	}
	for _, founder := range w.nodes[:founders] {
		cfg.Founders[founder.id] = founder.host
	}
	member := membership.New(cfg)
	nodeCfg.Cluster = member
	b, err := brokertest.Open(nodeCfg)
	if err != nil {
		member.Stop()
		listener.Close()
		return fmt.Errorf("start node %d: %w", n.id, err)
	}
	member.Start(b.Node, nil, "")
	n.process.Store(&process{b, member})
	return nil
}

func (w *world) mustStart(n *node) {
	w.t.Helper()
	if n.process.Load() == nil {
		w.check(w.start(n))
	}
}

// crash cuts the power to all the nodes before it waits for any.
func (w *world) crash(loss memfs.Loss, nodes ...*node) {
	for _, n := range nodes {
		if n.process.Load() != nil {
			n.fs = n.fs.PowerCut(loss, w.seed+uint64(n.fs.Steps()))
			w.net.Reset(n.host, true)
		}
	}
	for _, n := range nodes {
		w.end(n)
	}
}

func (w *world) end(n *node) {
	if p := n.process.Swap(nil); p != nil {
		w.countStaged(p)
		if !w.alone {
			stats := p.member.Driver().Stats()
			w.count("snapshots", int(stats.SnapshotsInstalled))
			w.count("deltas", int(stats.DeltasInstalled))
			w.count("elections", int(stats.Elections))
			p.member.Stop()
		}
		_ = p.Close() // It fails if the disk has a fault.
	}
}

func (w *world) running() (running []*process) {
	for _, n := range w.nodes {
		if p := n.process.Load(); p != nil {
			running = append(running, p)
		}
	}
	return running
}

// eventually waits for try to return nil.
func (w *world) eventually(try func() error) {
	w.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Now().After(deadline) {
			w.t.Fatalf("after %v: %v", patience, err)
		}
	}
}

// settled says what keeps the running nodes from being a whole cluster at rest.
func (w *world) settled() error {
	if w.alone {
		return nil
	}
	for _, p := range w.running() {
		if err := p.member.Ready(); err != nil {
			return fmt.Errorf("node %d is not ready: %w", p.NodeID(), err)
		}
		for _, place := range p.View().SortedShards() {
			id := place.Spec.ID
			g, r := p.member.Driver().Group(id), p.Driver().Replica(id)
			member := slices.Contains(g.Voters, p.NodeID()) || slices.Contains(g.Learners, p.NodeID())
			if place.Target != nil || !slices.Equal(g.Voters, slices.Sorted(slices.Values(place.Replicas))) ||
				len(g.InSync) < len(g.Voters) || len(g.Following) < len(g.Learners) || member != (r != nil) {
				return fmt.Errorf("node %d sees %s placed on %v %v as %+v\n%s", p.NodeID(), place.Spec, place.Replicas, place.Target, g, w.describe(id))
			}
		}
	}
	return nil
}

func (w *world) describe(id shard.ID) (text string) {
	for _, p := range w.running() {
		if r := p.Driver().Replica(id); r != nil {
			text += fmt.Sprintf("  node %d: %+v\n", p.NodeID(), r.Status())
		}
	}
	return text
}

// close stops every node, and prints what happened if the test has failed.
func (w *world) close() {
	w.crash(memfs.KeepUnsynced, w.nodes[:]...)
	if w.t.Failed() {
		w.t.Log("\n" + strings.Join(w.diary, "\n"))
	}
}
