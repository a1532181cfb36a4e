package shardtest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/single"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// Dir is the data directory within a harness's file system.
const Dir = "data"

// Clock is a shard.Clock that a test moves. It does not drive timers: for those, run
// the test under testing/synctest with Config.Clock set to shard.SystemClock().
type Clock struct {
	mu      sync.Mutex
	wall    time.Time
	elapsed time.Duration
}

// NewClock returns a clock that reads the start of 2030.
func NewClock() *Clock { return &Clock{wall: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)} }

// Read implements shard.Clock.
func (c *Clock) Read() (int64, time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wall.UnixNano(), c.elapsed
}

// Now returns the system clock.
func (c *Clock) Now() time.Time {
	wall, _ := c.Read()
	return time.Unix(0, wall)
}

// Advance lets d pass.
func (c *Clock) Advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wall, c.elapsed = c.wall.Add(d), c.elapsed+d
}

// Step sets the system clock forward or back, as an operator might. No time passes.
func (c *Clock) Step(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wall = c.wall.Add(d)
}

// Harness is a single-node driver that can be restarted. Restart, Crash and Reopen replace
// the Driver, and must not run beside other calls.
type Harness struct {
	*single.Driver
	FS     *memfs.FS
	Clock  *Clock
	Config engine.Config // used again at each restart

	t testing.TB
}

// New opens an empty store, starts shards in it, and closes it when the test ends.
func New(t testing.TB, factory shard.Factory, specs ...shard.Spec) *Harness {
	t.Helper()
	return NewWith(t, engine.Config{Factory: factory}, specs...)
}

// NewWith is New with more settings. cfg.FS must be nil or a *memfs.FS. The journal's cap
// defaults to 4 MiB.
func NewWith(t testing.TB, cfg engine.Config, specs ...shard.Spec) *Harness {
	t.Helper()
	h := &Harness{FS: memfs.New(), Clock: NewClock(), Config: cfg, t: t}
	if cfg.FS != nil {
		h.FS = cfg.FS.(*memfs.FS)
	}
	if cfg.Clock == nil {
		h.Config.Clock = h.Clock
	}
	if cfg.Dir == "" {
		h.Config.Dir = Dir
	}
	if cfg.JournalBytesMax == 0 {
		h.Config.JournalBytesMax = 4 << 20
	}
	h.Reopen(h.FS)
	t.Cleanup(func() {
		if err := h.Close(); err != nil && !h.FS.Halted() {
			t.Logf("close the store: %v", err)
		}
	})
	if err := h.Start(context.Background(), specs...); err != nil {
		t.Fatalf("start the shards: %v", err)
	}
	return h
}

// Restart closes the store cleanly and opens it again.
func (h *Harness) Restart() {
	h.t.Helper()
	if err := h.Close(); err != nil {
		h.t.Fatalf("close the store: %v", err)
	}
	h.Reopen(h.FS)
}

// Crash cuts the power, unless a hook has already, and opens what is left.
func (h *Harness) Crash(loss memfs.Loss, seed uint64) {
	h.t.Helper()
	h.Reopen(h.FS.PowerCut(loss, seed))
}

// Reopen abandons the running store and opens the one in fsys, such as an Image taken earlier.
func (h *Harness) Reopen(fsys *memfs.FS) {
	h.t.Helper()
	if h.Driver != nil {
		if fsys != h.FS {
			h.FS.Halt()
		}
		_ = h.Close() // It fails if the power is off.
	}
	h.FS, h.Config.FS = fsys, fsys
	s, err := single.Open(h.Config)
	if err != nil {
		h.t.Fatalf("open the store: %v", err)
	}
	h.Driver = s
}

// Machine returns a running shard's machine. A restart makes a new one.
func Machine[M shard.Machine](h *Harness, id shard.ID) M {
	h.t.Helper()
	r := h.Replica(id)
	if r == nil {
		h.t.Fatalf("there is no shard %d", id)
	}
	if err := r.Status().Err; err != nil {
		h.t.Fatal(err)
	}
	return r.Machine().(M)
}
